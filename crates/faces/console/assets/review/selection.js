// Chooses the lines of a file to comment on: by a click, a drag, taps, or the keyboard.

/** @typedef {import("./rows.js").Cell} Cell */

/** @type {Record<string, number>} */
const STEPS = { ArrowUp: -1, ArrowDown: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity };

export class LineSelection {
  /** @type {import("./rows.js").Drawing | undefined} */
  #drawing;
  /** Where the range that is being chosen began. @type {Cell | undefined} */
  #start;
  /** @type {Cell[]} */
  #chosen = [];
  /** The one gutter that the Tab key reaches. @type {HTMLElement | undefined} */
  #stop;
  /** The comment that was last begun here, which a further tap widens. @type {{id: string, start: Cell} | undefined} */
  #begun;
  #isTouch = false;
  #isDragging = false;
  #commenting;

  /** @param {HTMLElement} body @param {import("./commenting.js").Commenting} commenting */
  constructor(body, commenting) {
    this.#commenting = commenting;
    /** @param {string} type @param {(cell: Cell, event: any) => void} handle */
    const on = (type, handle) =>
      body.addEventListener(type, (event) => {
        const cell = this.#drawing?.cells.find(({ gutter }) => gutter === event.target);
        if (cell) handle(cell, event);
      });
    on("pointerdown", (cell, event) => this.#press(cell, event));
    on("click", (cell, event) => this.#click(cell, event));
    on("keydown", (cell, event) => this.#key(cell, event));
    on("focusin", ({ gutter }) => this.#setStop(gutter));
    body.addEventListener("pointerover", ({ target }) => this.#isDragging && this.#dragTo(target));
    body.addEventListener("focusout", ({ relatedTarget }) => {
      const staysInGutter = this.#drawing?.cells.some(({ gutter }) => gutter === relatedTarget);
      if (!staysInGutter && !this.#isDragging) this.#choose(undefined);
    });
    // The style sheet then keeps a selection of text to that side.
    body.addEventListener("pointerdown", ({ target }) => {
      const code = target instanceof Element && target.closest(".two-sided > code");
      body.dataset.selecting = !code ? "" : code.classList.contains("old") ? "old" : "new";
    });
  }

  /** A range that is half chosen is dropped, since its lines may have gone. @param {import("./rows.js").Drawing} drawing */
  reset(drawing) {
    this.#choose(undefined);
    this.#begun = undefined;
    this.#drawing = drawing;
    this.#setStop(drawing.cells.find(({ side }) => side === "new")?.gutter ?? drawing.cells[0]?.gutter);
  }

  /** @param {HTMLElement | undefined} gutter */
  #setStop(gutter) {
    if (this.#stop) this.#stop.tabIndex = -1;
    this.#stop = gutter;
    if (gutter) gutter.tabIndex = 0;
  }

  /** The cells that can be in a range with this one, leaving aside its hunk. @param {Cell} cell */
  #column(cell) {
    return this.#drawing?.cells.filter(({ side }) => !this.#drawing?.isSplit || side === cell.side) ?? [];
  }

  /** A range ends with its hunk, so that it has no line that was not shown.
   * @param {Cell | undefined} start @param {Cell} [end] */
  #choose(start, end = start) {
    for (const { gutter } of this.#chosen) gutter.classList.remove("chosen");
    const column = start ? this.#column(start) : [];
    const ends = [start, end].map((cell) => (cell ? column.indexOf(cell) : -1));
    this.#start = start;
    this.#chosen = column.slice(Math.min(...ends), Math.max(...ends) + 1).filter(({ hunk }) => hunk === start?.hunk);
    for (const { gutter } of this.#chosen) gutter.classList.add("chosen");
  }

  /** @param {Cell} cell @param {PointerEvent} event */
  #press(cell, { pointerType, button, shiftKey }) {
    this.#isTouch = pointerType !== "mouse";
    this.#choose(undefined);
    if (this.#isTouch || button !== 0 || shiftKey) return;
    this.#isDragging = true;
    this.#choose(cell);
    const release = () => {
      this.#isDragging = false;
      // For a single line, the click follows.
      if (this.#chosen.length > 1) this.#comment();
      else this.#choose(undefined);
    };
    addEventListener("pointerup", release, { once: true });
  }

  /** @param {EventTarget | null} target */
  #dragTo(target) {
    const row = target instanceof Element && target.closest(".diff-row");
    const end = this.#start && this.#column(this.#start).find((cell) => cell.row === row);
    if (end) this.#choose(this.#start, end);
  }

  /** @param {Cell} cell @param {MouseEvent} event */
  #click(cell, { shiftKey }) {
    const begun = this.#begun;
    const isBeside = begun && begun.start.hunk === cell.hunk && this.#column(cell).includes(begun.start);
    if (isBeside && (shiftKey || this.#isTouch) && this.#commenting.isNew(begun.id)) {
      this.#choose(begun.start, cell);
      return this.#comment(begun.id);
    }
    if (!this.#chosen.length) this.#choose(cell);
    this.#comment();
  }

  /** @param {Cell} cell @param {KeyboardEvent} event */
  #key(cell, event) {
    const { key, shiftKey } = event;
    this.#isTouch = false;
    if (event.ctrlKey || event.altKey || event.metaKey) return;
    if (key === "Escape") return this.#choose(undefined);
    const isAcross = key === "ArrowLeft" || key === "ArrowRight";
    if (!isAcross && !(key in STEPS)) return;
    event.preventDefault();
    const column = this.#column(cell);
    const next = isAcross
      ? this.#across(cell, key === "ArrowLeft" ? "old" : "new")
      : column[Math.max(0, Math.min(column.length - 1, column.indexOf(cell) + STEPS[key]))];
    const start = this.#start ?? cell;
    next.gutter.focus();
    this.#choose(shiftKey && !isAcross ? start : undefined, next);
  }

  /** The nearest cell of a side, from this row on. @param {Cell} cell @param {import("./parse.js").Side} side */
  #across(cell, side) {
    const cells = this.#drawing?.isSplit ? this.#drawing.cells : [];
    const first = cells.findIndex(({ row }) => row === cell.row);
    const isOnSide = (/** @type {Cell} */ other) => other.side === side;
    return cells.slice(first).find(isOnSide) ?? cells.findLast(isOnSide) ?? cell;
  }

  /** @param {string} [id] of the comment that is to have these lines instead of its own */
  #comment(id) {
    const start = this.#start;
    const chosen = this.#chosen;
    this.#choose(undefined);
    const begun = start && this.#drawing && this.#commenting.begin(this.#drawing, chosen, id);
    if (begun) this.#begun = { id: begun, start };
  }
}
