// Joins an agent's comments to the diff that is shown: begins them, and says where each one's card belongs.

import { lossy } from "../server/bytes.js";
import { newKey } from "../server/http.js";
import { toast } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { locate, spanOf } from "./anchor.js";
import { Card } from "./card.js";
import { wordsOf } from "./comments.js";
import { pathOf } from "./diff.js";

const RANGE_LINES_MAX = 500;

/** @typedef {import("./comments.js").LineComment} LineComment */
/** @typedef {import("./diff.js").ChangedFile} ChangedFile */
/** @typedef {import("./parse.js").FilePatch} FilePatch */
/** @typedef {import("./parse.js").Line} Line */
/** @typedef {import("./rows.js").Cell} Cell */

export class Commenting {
  /** The checkpoint with which the diff begins. @type {number | undefined} */
  from;
  /** By the comment's id. @type {Map<string, Card>} */
  #cards = new Map();
  /** @type {WeakMap<LineComment["spans"], {patch: FilePatch, found: Line[][] | undefined}>} */
  #located = new WeakMap();
  #comments;

  /** @param {import("./comments.js").Comments} comments */
  constructor(comments) {
    this.#comments = comments;
  }

  /** Opens an editor, and gives its comment's id.
   * @param {import("./rows.js").Drawing} drawing @param {Cell[]} cells @param {string} [id] of a comment to move there */
  begin({ patch, isSplit }, cells, id = `${Date.now()}-${newKey()}`) {
    if (cells.length > RANGE_LINES_MAX) return void toast(`A comment covers at most ${count(RANGE_LINES_MAX, "line")}.`);
    const lines = cells.map(({ line }) => line);
    const has = (/** @type {Line["kind"]} */ kind) => lines.some((line) => line.kind === kind);
    /** @type {import("./parse.js").Side[]} */
    const sides = isSplit || !has("removed") ? [cells[0].side] : has("added") ? ["old", "new"] : ["old"];
    const spans = sides.map((side) => {
      const own = lines.filter((line) => line[side] !== undefined);
      return spanOf(patch, side, own);
    });
    const draft = this.#comments.get(id)?.draft ?? "";
    this.#comments.put({ id, path: patch.path, oldPath: patch.oldPath, from: this.from, spans, text: "", draft });
    // An editor that was left empty was opened by mistake.
    for (const other of this.#comments.list()) if (other.id !== id && !wordsOf(other)) this.#comments.remove(other);
    this.focus(id);
    return id;
  }

  /** Whether it is still in its first editor. @param {string} id */
  isNew(id) {
    return this.#comments.get(id)?.text === "";
  }

  /** @param {string} id */
  focus(id) {
    this.#cards.get(id)?.focus();
  }

  /** The files that have comments. @param {ChangedFile[]} files */
  commented(files) {
    const paths = new Set(this.#comments.list().map(({ path }) => lossy(path)));
    return files.filter(({ stat }) => paths.has(stat.path));
  }

  /** The lines of this patch that have comments. @param {FilePatch} patch */
  lines(patch) {
    return this.#on(patch.path).flatMap((comment) => this.#find(comment, patch)?.flat() ?? []);
  }

  /** The file's cards, each with a test for the cells that it is about. @param {FilePatch} patch */
  cards(patch) {
    return this.#on(patch.path).map((comment) => {
      const found = this.#find(comment, patch) ?? [];
      /** Unified, a line that has not changed has one cell for both of its sides. @param {Cell} cell */
      const covers = ({ line, side, row }) =>
        found.some((lines, at) => lines.includes(line) && (side === comment.spans[at].side || !row.matches(".two-sided")));
      return { card: this.#card(comment, patch), covers };
    });
  }

  /** The cards of a file whose patch could not be read. @param {string} path */
  loose(path) {
    return this.#on(path).map((comment) => this.#card(comment));
  }

  /** The cards whose files are not among these. @param {ChangedFile[]} files */
  strays(files) {
    const known = this.commented(files);
    const isListed = (/** @type {string} */ path) =>
      known.some((file) => pathOf(file) === path || (!file.patch && !file.failure && pathOf(file) === lossy(path)));
    return this.#comments.list().flatMap((comment) => (isListed(comment.path) ? [] : [this.#card(comment)]));
  }

  /** The comments that have words, and where they are now. @param {ChangedFile[]} files */
  positioned(files) {
    const known = this.commented(files).filter(({ failure }) => !failure);
    const patchOf = (/** @type {LineComment} */ { path }) => known.find(({ patch }) => patch?.path === path)?.patch;
    const written = this.#comments.list().filter(wordsOf);
    return written.map((comment) => this.#position(comment, patchOf(comment)));
  }

  /** @param {string} path */
  #on(path) {
    return this.#comments.list().filter((comment) => comment.path === path);
  }

  /** The lines of each span, if all are there. @param {LineComment} comment @param {FilePatch} patch */
  #find({ spans }, patch) {
    if (this.#located.get(spans)?.patch !== patch) {
      const found = spans.map((span) => locate(patch, span));
      this.#located.set(spans, { patch, found: found.every((lines) => !!lines) ? found : undefined });
    }
    return this.#located.get(spans)?.found;
  }

  /** @param {LineComment} comment @param {FilePatch} [patch] @returns {import("./message.js").Positioned} */
  #position(comment, patch) {
    const found = patch && this.#find(comment, patch);
    return { comment, starts: found?.map(([first], at) => first[comment.spans[at].side] ?? 0) };
  }

  /** @param {LineComment} comment @param {FilePatch} [patch] */
  #card(comment, patch) {
    const card = this.#cards.get(comment.id) ?? new Card(comment, this.#comments);
    this.#cards.set(comment.id, card);
    card.show(this.#position(comment, patch), patch && comment.from === this.from ? "Outdated" : "Not in this diff");
    return card.element;
  }
}
