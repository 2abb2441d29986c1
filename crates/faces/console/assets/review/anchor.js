// Remembers which lines a comment is about, and finds them in a later diff. When in doubt it finds nothing, since a
// comment on the wrong line would mislead both the user and the agent.

/** How many lines on each side must also be the same. */
const CONTEXT_LINES = 2;

/** @typedef {import("./parse.js").FilePatch} FilePatch */
/** @typedef {import("./parse.js").Line} Line */
/** @typedef {import("./parse.js").Side} Side */
/** Consecutive lines of one side of a file.
 * @typedef {object} Span
 * @property {Side} side
 * @property {string} [blob] the id of that side's content
 * @property {number} line the first one's number
 * @property {string[]} quote
 * @property {number[]} origins each line's number in the old file, or 0 if it was added
 * @property {string[]} before
 * @property {string[]} after
 * @property {boolean} isUnique whether no other lines of the diff looked the same
 */

const texts = (/** @type {Line[]} */ lines) => lines.map(({ text }) => text);

/** The lines of each hunk that the side has. @param {FilePatch} patch @param {Side} side */
function runs(patch, side) {
  return patch.hunks.map(({ lines }) => lines.filter((line) => line[side] !== undefined));
}

/** @param {FilePatch} patch @param {Side} side @param {Line[]} lines consecutive on that side @returns {Span} */
export function spanOf(patch, side, lines) {
  const run = runs(patch, side).find((run) => run.includes(lines[0])) ?? [];
  const start = run.indexOf(lines[0]);
  const end = start + lines.length;
  const span = {
    side,
    blob: patch.blobs[side],
    line: lines[0][side] ?? 0,
    quote: texts(lines),
    origins: lines.map(({ old }) => old ?? 0),
    before: texts(run.slice(Math.max(0, start - CONTEXT_LINES), start)),
    after: texts(run.slice(end, end + CONTEXT_LINES)),
  };
  return { ...span, isUnique: lookalikes(patch, span).length === 1 };
}

/** @param {FilePatch} patch @param {Span} span @returns {Line[] | undefined} */
export function locate(patch, span) {
  const { side, line, quote } = span;
  if (span.blob === patch.blobs[side]) {
    const isInside = (/** @type {number} */ number) => number >= line && number < line + quote.length;
    const lines = runs(patch, side).flatMap((run) => run.filter((it) => isInside(it[side] ?? 0)));
    return lines.length === quote.length ? lines : undefined;
  }
  // Another old side is another version of the file, in which the comment was never made.
  const found = side === "new" && span.isUnique ? lookalikes(patch, span) : [];
  return found.length === 1 ? found[0] : undefined;
}

/** @param {FilePatch} patch @param {Omit<Span, "isUnique">} span */
function lookalikes(patch, { side, quote, origins, before, after }) {
  const wanted = [...before, ...quote, ...after];
  return runs(patch, side).flatMap((run) =>
    run.flatMap((_, start) => {
      if (!wanted.every((text, at) => run[start + at]?.text === text)) return [];
      const lines = run.slice(start + before.length, start + before.length + quote.length);
      // A twin may have been out of sight, among the lines that had not changed.
      return lines.every(({ old }, at) => (old ?? 0) === origins[at]) ? [lines] : [];
    }),
  );
}
