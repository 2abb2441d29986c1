// Lays a file's hunks out as rows: unified, or side by side.

import { hunkLines } from "../server/render.js";
import { h } from "../ui/dom.js";

/** @typedef {import("./parse.js").Line} Line */
/** @typedef {import("./parse.js").Side} Side */
/** @typedef {import("./parse.js").Hunk} Hunk */
/** A line on the page. Side by side, one that has not changed is there twice.
 * @typedef {{line: Line, side: Side, hunk: Hunk, row: HTMLElement, gutter: HTMLElement}} Cell */
/** @typedef {{patch: import("./parse.js").FilePatch, linesMax: number, isSplit: boolean, takesComments: boolean}} Plan */
/** @typedef {Plan & {rows: HTMLElement[], cells: Cell[]}} Drawing */

const SIGNS = { same: " ", added: "+", removed: "-" };
const HANG_COLUMNS_MAX = 14;

/** Such a file is tagged once, and its lines are not. @param {import("./parse.js").FilePatch} patch */
export function isAllCrlf({ hunks }) {
  const has = (/** @type {Line["ending"]} */ ending) => hunks.some(({ lines }) => lines.some((it) => it.ending === ending));
  return has("CRLF") && !has("LF");
}

/** @param {Plan} plan @returns {Promise<Drawing>} */
export async function drawRows(plan) {
  const { patch, isSplit, takesComments } = plan;
  let room = plan.linesMax;
  const shown = patch.hunks.flatMap((hunk) => {
    const lines = hunk.lines.slice(0, room);
    room -= lines.length;
    return lines.length ? [{ hunk, lines }] : [];
  });
  const signed = (/** @type {Line} */ { kind, text }) => SIGNS[kind] + text;
  const painted = await Promise.all(shown.map(({ lines }) => hunkLines(lines.map(signed), patch.path)));
  const notes = { LF: undefined, CRLF: isAllCrlf(patch) ? undefined : "CRLF", none: "no newline at the end" };
  /** @type {Drawing} */
  const drawing = { ...plan, rows: [], cells: [] };

  shown.forEach(({ hunk, lines }, place) => {
    const contents = new Map(lines.map((line, at) => [line, painted[place].at(at)]));
    /** @param {HTMLElement} row @param {Line} line @param {Side} side */
    const addCell = (row, line, side) => {
      const gutter = gutterOf(line, side, isSplit, takesComments);
      const content = contents.get(line)?.cloneNode(true) ?? line.text;
      const code = h("code", { class: `${side} ${line.kind}`, "data-note": notes[line.ending] }, content);
      code.style.setProperty("--hang", `${hangOf(line.text)}ch`);
      row.append(gutter, code);
      drawing.cells.push({ line, side, hunk, row, gutter });
    };
    const addRow = () => {
      const row = h("div", { class: isSplit ? "diff-row two-sided" : "diff-row" });
      drawing.rows.push(row);
      return row;
    };
    drawing.rows.push(h("code", { class: "hunk-heading" }, hunk.heading));
    if (!isSplit) return lines.forEach((line) => addCell(addRow(), line, line.kind === "removed" ? "old" : "new"));
    for (const [left, right] of sideBySide(lines, (line) => !!contents.get(line)?.hasAttribute("data-paired"))) {
      const row = addRow();
      if (left) addCell(row, left, "old");
      if (right) addCell(row, right, "new");
    }
  });
  return drawing;
}

/** How far the rest of a line is indented when it wraps. That would move tab stops, so a line with a tab gets none.
 * @param {string} text */
function hangOf(text) {
  return text.includes("\t") ? 0 : Math.min(text.search(/[^ ]|$/) + 2, HANG_COLUMNS_MAX);
}

/** The numbers are attributes, so that they are not copied with the code.
 * @param {Line} line @param {Side} side @param {boolean} isSplit @param {boolean} isButton */
function gutterOf(line, side, isSplit, isButton) {
  const numbers = isSplit ? { [`data-${side}`]: line[side] } : { "data-old": line.old, "data-new": line.new };
  const attributes = { class: `gutter ${side}`, "data-kind": line.kind, ...numbers };
  if (!isButton) return h("span", attributes);
  const label = `Comment on ${line.kind === "same" ? side : line.kind} line ${line[side]}`;
  return h("button", { ...attributes, type: "button", tabindex: -1, "aria-label": label });
}

/** Each row's two lines. An edited line stands beside what it became, and the others fill the rows between.
 * @param {Line[]} lines @param {(line: Line) => boolean} isPaired */
function sideBySide(lines, isPaired) {
  const left = lines.filter(({ kind }) => kind !== "added").reverse();
  const right = lines.filter(({ kind }) => kind !== "removed").reverse();
  const isLoose = (/** @type {Line | undefined} */ line) => !!line && line.kind !== "same" && !isPaired(line);
  /** @type {(Line | undefined)[][]} */
  const rows = [];
  while (left.length || right.length) {
    const hasLoose = isLoose(left.at(-1)) || isLoose(right.at(-1));
    rows.push([left, right].map((side) => (!hasLoose || isLoose(side.at(-1)) ? side.pop() : undefined)));
  }
  return rows;
}
