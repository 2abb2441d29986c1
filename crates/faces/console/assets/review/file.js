// One changed file: its heading, its rows, and the comments among them.

import { showName } from "../server/bytes.js";
import { button, fill, h } from "../ui/dom.js";
import { count, size } from "../ui/format.js";
import { lineCounts } from "./counts.js";
import { pathOf } from "./diff.js";
import { counterpart, keepPlace } from "./place.js";
import { drawRows, isAllCrlf } from "./rows.js";
import { LineSelection } from "./selection.js";

/** A file with more changed lines starts folded, and is not read until it is unfolded. */
const UNFOLDED_LINES_MAX = 3000;
const PAGE_LINES = 1000;
/** A guess at the unchanged lines that are shown, for the room that a file takes before it is read. */
const CONTEXT_LINES = 7;
const MODES = { executable: "100755", symlink: "120000" };

/** @typedef {import("./parse.js").FilePatch} FilePatch */
/** @typedef {import("./diff.js").ChangedFile} ChangedFile */
/** What the files of one list share.
 * @typedef {object} ListContext
 * @property {boolean} isSplit
 * @property {() => void} onToggle
 * @property {() => unknown} retry
 * @property {HTMLElement} [scroller]
 * @property {import("./commenting.js").Commenting} [commenting]
 */

/** @param {ChangedFile} file */
function tagsOf({ stat, patch }) {
  const { old: before, new: after } = patch?.modes ?? {};
  const tags = [!before && after && "new", before && !after && "deleted"];
  for (const [name, mode] of Object.entries(MODES)) {
    if (before && after && before !== after) tags.push(after === mode && `now ${name}`, before === mode && `was ${name}`);
    else if (mode === (after ?? before) && (name === "symlink" || !before)) tags.push(name);
  }
  return [...tags, stat.binary && "binary", patch && isAllCrlf(patch) && "CRLF"].filter((tag) => typeof tag === "string");
}

/** Why a file has no lines. @param {FilePatch} patch */
function withoutLines({ binaryBytes, modes, blobs }) {
  if (!blobs.new) return "Its content is the same.";
  if (binaryBytes === undefined) return "It is empty.";
  return `It is not text, or is too large to compare by lines.${modes.new ? ` It has ${size(binaryBytes)}.` : ""}`;
}

export class FileView {
  summary = h("summary");
  #body = h("div", { class: "rows" });
  element = h("details", { class: "change" }, this.summary, this.#body);
  #linesMax = PAGE_LINES;
  #more = button("Show more lines", () => this.#showMore(), { look: "quiet more" });
  /** What the heading says. */
  #heading = "";
  /** The newest that was asked for. @type {import("./rows.js").Plan | undefined} */
  #plan;
  /** @type {import("./rows.js").Drawing | undefined} */
  #drawing;
  /** @type {Promise<void> | undefined} */
  #drawn;
  #selection;
  #context;

  /** @param {ChangedFile} file @param {ListContext} context */
  constructor(file, context) {
    this.file = file;
    this.#context = context;
    const lines = file.stat.added + file.stat.removed;
    this.element.open = lines <= UNFOLDED_LINES_MAX;
    this.element.addEventListener("toggle", () => {
      // The heading of a long file may have been stuck far below its place.
      const wasFolded = !this.element.open && this.summary === document.activeElement;
      if (wasFolded) this.element.scrollIntoView({ block: "nearest" });
      context.onToggle();
    });
    this.#body.style.setProperty("--lines", `${lines && Math.min(lines + CONTEXT_LINES, PAGE_LINES)}`);
    this.#selection = context.commenting && new LineSelection(this.#body, context.commenting);
  }

  /** Shows all that is known without drawing rows: the heading, a failure, and the comments. */
  show() {
    const { stat, patch } = this.file;
    const oldPath = patch ? patch.oldPath : stat.oldPath;
    const name = showName(oldPath ? `${oldPath} → ${pathOf(this.file)}` : pathOf(this.file));
    const tags = tagsOf(this.file);
    const heading = JSON.stringify([name, tags, stat]);
    if (heading !== this.#heading) {
      fill(this.summary, h("code", {}, name), ...tags.map((tag) => h("span", { class: "tag" }, tag)), lineCounts([stat]));
    }
    this.#heading = heading;
    if (!patch) this.#plan = this.#drawing = undefined;
    this.#arrange();
  }

  /** Draws the rows again if they are out of date. Resolves when they are on the page. */
  draw() {
    const { patch } = this.file;
    const { isSplit, commenting } = this.#context;
    if (!patch) return;
    const linesMax = Math.max(this.#linesMax, this.#commentedLines(patch));
    const last = this.#plan;
    if (last?.patch === patch && last.isSplit === isSplit && last.linesMax >= linesMax) return this.#drawn;
    const plan = (this.#plan = { patch, isSplit, linesMax, takesComments: !!commenting });
    this.#linesMax = linesMax;
    return (this.#drawn = drawRows(plan).then((drawing) => {
      if (this.#plan === plan) this.#replace(drawing);
    }));
  }

  /** How many lines must be drawn for every comment to be at its place. @param {FilePatch} patch */
  #commentedLines(patch) {
    const wanted = new Set(this.#context.commenting?.lines(patch));
    if (!wanted.size) return 0;
    const last = patch.hunks.flatMap(({ lines }) => lines).findLastIndex((line) => wanted.has(line));
    return Math.ceil((last + 1) / PAGE_LINES) * PAGE_LINES;
  }

  async #showMore() {
    this.#linesMax += PAGE_LINES;
    await this.draw();
  }

  /** @param {import("./rows.js").Drawing} drawing */
  #replace(drawing) {
    const before = this.#drawing?.cells ?? [];
    const change = () => {
      const greatest = drawing.cells.reduce((most, { line }) => Math.max(most, line.old ?? 0, line.new ?? 0), 0);
      this.#body.style.setProperty("--digits", `${greatest}`.length.toString());
      this.#drawing = drawing;
      this.#selection?.reset(drawing);
      this.#arrange();
    };
    keepPlace(this.#context.scroller, change, (gone) => {
      const cell = before.find(({ row, gutter }) => row === gone || gutter === gone);
      const heir = cell && counterpart(cell, drawing.cells);
      return cell?.row === gone ? heir?.row : heir?.gutter;
    });
  }

  /** A comment follows the last of its rows. One whose lines are not here comes first. */
  #arrange() {
    const { failure } = this.file;
    const { commenting, retry } = this.#context;
    const alert =
      failure && h("p", { class: "note" }, h("span", { class: "error-text" }, failure), button("Try again", retry));
    if (!this.#drawing) return fill(this.#body, alert, ...((failure && commenting?.loose(pathOf(this.file))) || []));
    const { patch, rows, cells, linesMax } = this.#drawing;
    /** @type {Map<HTMLElement | undefined, HTMLElement[]>} */
    const cards = new Map();
    const commented = new Set();
    for (const { card, covers } of commenting?.cards(patch) ?? []) {
      const covered = cells.filter(covers);
      covered.forEach((cell) => commented.add(cell));
      const row = covered.at(-1)?.row;
      cards.set(row, [...(cards.get(row) ?? []), card]);
    }
    for (const cell of cells) cell.gutter.classList.toggle("commented", commented.has(cell));
    const left = patch.hunks.reduce((sum, { lines }) => sum + lines.length, 0) - linesMax;
    if (left > 0) fill(this.#more, `Show more (${count(left, "line")} left)`);
    fill(
      this.#body,
      alert,
      ...(cards.get(undefined) ?? []),
      ...rows.flatMap((row) => [row, ...(cards.get(row) ?? [])]),
      !rows.length && h("p", { class: "note" }, withoutLines(patch)),
      left > 0 && this.#more,
    );
  }
}
