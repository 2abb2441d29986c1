// Has the server turn Markdown, code and diffs into HTML. This is the only place where text becomes HTML.

import { button, h, toast } from "../ui/dom.js";
import { call, pause, retry } from "./api.js";

/** In UTF-16 units. A longer piece is shown plain. Even escaped as JSON, a batch fits the server's 4 MiB. */
const BATCH_UNITS_MAX = 500_000;
/** Added to each piece's length, for the JSON around it. */
const PIECE_UNITS = 100;
/** The server counts each side of a hunk as 2 KiB more, against what it highlights in one request. */
const HUNK_UNITS = 4096;
/** Longer code is shown plain. */
const CODE_LINES_MAX = 50_000;
/** Code is laid out in blocks of this many lines, and only those in sight. `panes.css` has the same number. */
const BLOCK_LINES = 200;
/** The pause between two requests, so that tokens which arrive quickly share one. */
const BATCH_GAP_MILLISECONDS = 30;

/** @typedef {{kind: string, text: string, old?: string, language?: string}} Piece */
/** @typedef {{html: string, settled: string, taken: number}} Rendered */

const trust = { createHTML: (/** @type {string} */ html) => html };
const policy = /** @type {any} */ (window).trustedTypes?.createPolicy("rendered", trust) ?? trust;

/** @type {{piece: Piece, units: number, resolve: (rendered?: Rendered) => void}[]} */
const queue = [];
let working = false;
/** @type {Promise<Rendered | undefined>} */
let newest = Promise.resolve(undefined);

/** Gives nothing for what cannot be rendered. @param {Piece} piece */
function render(piece, extraUnits = PIECE_UNITS) {
  const units = Object.values(piece).reduce((sum, text) => sum + text.length, extraUnits);
  if (units > BATCH_UNITS_MAX) return Promise.resolve(undefined);
  newest = new Promise((resolve) => queue.push({ piece, units, resolve }));
  if (!working) queueMicrotask(work);
  working = true;
  return newest;
}

async function work() {
  while (queue.length) {
    let room = BATCH_UNITS_MAX;
    const batch = queue.splice(0, queue.filter(({ units }) => (room -= units) >= 0).length);
    const body = batch.map(({ piece }) => piece);
    const rendered = await retry(() => call("POST", "console/render", { body })).catch(() => []);
    batch.forEach(({ resolve }, place) => resolve(rendered[place]));
    await pause(BATCH_GAP_MILLISECONDS);
  }
  working = false;
}

/** Resolves when all that has been asked for so far is in its elements. */
export async function allRendered() {
  await newest;
}

/** @param {string} html */
function parse(html) {
  const template = h("template");
  template.innerHTML = policy.createHTML(html);
  return template.content;
}

/** Numbered code, or a diff. @param {Piece} piece */
export function code(piece) {
  const element = h("code");
  const isLong = piece.text.split("\n", CODE_LINES_MAX + 1).length > CODE_LINES_MAX;
  if (isLong) element.append(...inBlocks(piece.text.split(/(?<=\n)/)));
  else {
    render(piece).then((rendered) => {
      element.append(...inBlocks(rendered ? [...parse(rendered.html).children] : piece.text.split(/(?<=\n)/)));
    });
  }
  return h("pre", { class: `code ${piece.kind}` }, element);
}

/** @param {Element[] | string[]} lines */
function inBlocks(lines) {
  return Array.from({ length: Math.ceil(lines.length / BLOCK_LINES) }, (_, place) => {
    const block = h("span", { class: "lines" });
    block.append(...lines.slice(place * BLOCK_LINES, (place + 1) * BLOCK_LINES));
    block.normalize();
    return block;
  });
}

/** An element for each line of a hunk, highlighted and with its changed words marked. Empty if that cannot be done.
 * @param {string[]} lines each with its sign @param {string} language */
export async function hunkLines(lines, language) {
  const rendered = await render({ kind: "review", text: lines.join("\n"), language }, HUNK_UNITS);
  return rendered ? [...parse(rendered.html).children] : [];
}

/** Markdown. While it streams only its last block is rendered again, so a token costs the same however much went
 * before. */
export class Markdown {
  element = h("div", { class: "prose" });
  #wanted = { text: "", streaming: false };
  #shown = this.#wanted;
  #busy = false;
  /** The text of the finished blocks, and the nodes of the last block, which is still growing. */
  #settled = "";
  /** @type {ChildNode[]} */
  #open = [];

  /** @param {string} text @param {boolean} streaming */
  async show(text, streaming) {
    if (text === this.#wanted.text && streaming === this.#wanted.streaming) return;
    this.#wanted = { text, streaming };
    if (this.#busy) return;
    this.#busy = true;
    while (this.#shown !== this.#wanted) {
      const { text, streaming } = (this.#shown = this.#wanted);
      const from = streaming && text.startsWith(this.#settled) ? this.#settled.length : 0;
      const rendered = await render({ kind: streaming ? "streaming" : "markdown", text: text.slice(from) });
      for (const node of from ? this.#open : [...this.element.childNodes]) node.remove();
      this.#open = rendered ? [...parse(rendered.html).childNodes] : [h("pre", {}, text.slice(from))];
      this.element.append(parse(rendered?.settled ?? ""), ...this.#open);
      this.#settled = text.slice(0, from + (rendered?.taken ?? 0));
      if (!streaming && navigator.clipboard) this.element.querySelectorAll("pre").forEach(offerCopy);
    }
    this.#busy = false;
  }
}

/** @param {HTMLElement} block */
function offerCopy(block) {
  const text = block.textContent ?? "";
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied."));
  block.append(button("Copy", copy, { icon: "copy", look: "bare" }));
}
