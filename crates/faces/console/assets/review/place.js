// Keeps what is being read where it is on the screen, while the diff around it changes.

/** @typedef {import("./rows.js").Cell} Cell */

/** @param {HTMLElement | undefined} scroller @param {() => void} change
 * @param {(gone: Element) => Element | undefined} [successor] what `change` has put in the place of a row or a gutter */
export function keepPlace(scroller, change, successor) {
  const focused = document.activeElement;
  const hasFocus = !!scroller?.contains(focused);
  const marks = (scroller ? landmarks(scroller) : []).map((element) => ({ element, top: topOf(element) }));
  change();
  const now = (/** @type {Element} */ element) => (element.isConnected ? element : successor?.(element));
  for (const { element, top } of marks) {
    const found = now(element);
    if (!found || !scroller) continue;
    const moved = topOf(found) - top;
    if (Math.abs(moved) >= 1) scroller.scrollTop += moved;
    break;
  }
  const heir = focused && hasFocus && document.activeElement !== focused && now(focused);
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** @param {Element} element */
function topOf(element) {
  return element.getBoundingClientRect().top;
}

/** The file that has the focus if it is in sight, or else the first that is. @param {HTMLElement} scroller */
export function fileBeingRead(scroller) {
  const focused = scroller.querySelector(".change:focus-within");
  const { top, bottom } = scroller.getBoundingClientRect();
  const isInSight = focused && topOf(focused) < bottom && focused.getBoundingClientRect().bottom > top;
  return isInSight ? focused : fileInSight(scroller);
}

/** @param {HTMLElement} scroller */
function fileInSight(scroller) {
  const edge = topOf(scroller) + 1;
  return [...scroller.querySelectorAll(".change")].find((file) => file.getBoundingClientRect().bottom > edge);
}

/** What to hold still, best first: what has the focus, the first row in sight, its file, and the next file.
 * @param {HTMLElement} scroller @returns {Element[]} */
function landmarks(scroller) {
  const { top, bottom } = scroller.getBoundingClientRect();
  const isInSight = (/** @type {Element} */ element) => topOf(element) >= top - 1 && topOf(element) < bottom;
  const focused = document.activeElement?.closest(".line-comment, .diff-row, .change");
  const first = focused && scroller.contains(focused) && isInSight(focused) ? [focused] : [];
  // At the very top, a file that is new to the list should come into sight.
  const file = scroller.scrollTop > 0 && fileInSight(scroller);
  if (!file) return first;
  const row = isInSight(file) ? undefined : [...file.querySelectorAll(".diff-row")].find(isInSight);
  return [...first, row, file, file.nextElementSibling].filter((element) => !!element);
}

/** The cell of a new drawing that is most like one of the last: by its text and its neighbours', then by its number.
 * This only steadies the page. A comment is placed by stricter rules.
 * @param {Cell} cell @param {Cell[]} cells */
export function counterpart({ line, side, hunk }, cells) {
  const at = hunk.lines.indexOf(line);
  const places = new Map([...new Set(cells.map((cell) => cell.hunk))].flatMap(({ lines }) => lines.map((it, at) => [it, at])));
  const likeness = (/** @type {Cell} */ other) => {
    if (other.line.text !== line.text || other.line.kind !== line.kind) return 0;
    const place = places.get(other.line) ?? 0;
    return [-2, -1, 0, 1, 2].filter((step) => other.hunk.lines[place + step]?.text === hunk.lines[at + step]?.text).length;
  };
  const ranked = cells.map((cell) => ({
    cell,
    likeness: likeness(cell),
    distance: Math.abs((cell.line[side] ?? cell.line[cell.side] ?? 0) - (line[side] ?? 0)) + Number(cell.side !== side) / 2,
  }));
  return ranked.sort((a, b) => b.likeness - a.likeness || a.distance - b.distance).at(0)?.cell;
}
