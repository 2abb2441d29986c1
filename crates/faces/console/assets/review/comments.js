// An agent's unsent comments. Each is stored under a key of its own, so that one tab never wipes another's.

import { toast } from "../ui/dom.js";

/** It is replaced, never changed.
 * @typedef {object} LineComment
 * @property {string} id
 * @property {string} path
 * @property {string} [oldPath]
 * @property {number} [from] the checkpoint with which its diff began. By default that is the start
 * @property {import("./anchor.js").Span[]} spans one, or two if it covers both removed and added lines
 * @property {string} text empty until it is first saved
 * @property {string} [draft] what is in its editor, while that is open
 */

const prefixOf = (/** @type {string} */ agent) => `comments:${agent}:`;
const keysOf = (/** @type {string} */ agent) => Object.keys(localStorage).filter((key) => key.startsWith(prefixOf(agent)));

/** What would be sent. @param {LineComment} comment */
export const wordsOf = ({ draft, text }) => draft?.trim() || text;

export class Comments {
  /** The last that the user removed, until it is put back or the others are sent. @type {LineComment | undefined} */
  removed;
  /** @type {Map<string, LineComment>} */
  #all = new Map();
  #isKept = true;
  #prefix;
  #onChange;

  /** @param {string} agent @param {(isTyping: boolean) => void} onChange @param {AbortSignal} signal */
  constructor(agent, onChange, signal) {
    this.#prefix = prefixOf(agent);
    this.#onChange = onChange;
    for (const key of keysOf(agent)) this.#load(key);
    const onStorage = (/** @type {StorageEvent} */ { key }) => {
      if (!key?.startsWith(this.#prefix)) return;
      this.#load(key);
      onChange(false);
    };
    addEventListener("storage", onStorage, { signal });
  }

  /** By file and line. */
  list() {
    const lineOf = (/** @type {LineComment} */ { spans }) => spans.at(-1)?.line ?? 0;
    return [...this.#all.values()].sort(
      (a, b) => a.path.localeCompare(b.path) || lineOf(a) - lineOf(b) || a.id.localeCompare(b.id),
    );
  }

  /** @param {string} id */
  get(id) {
    return this.#all.get(id);
  }

  /** @param {LineComment} comment @param {boolean} isTyping whether only its draft differs */
  put(comment, isTyping = false) {
    this.#all.set(comment.id, comment);
    if (comment.id === this.removed?.id) this.removed = undefined;
    try {
      if (wordsOf(comment)) localStorage.setItem(this.#prefix + comment.id, JSON.stringify(comment));
      else localStorage.removeItem(this.#prefix + comment.id);
      this.#isKept = true;
    } catch {
      if (this.#isKept) toast("The browser has no room to keep this comment. Send it before you close Changes.");
      this.#isKept = false;
    }
    this.#onChange(isTyping);
  }

  /** It can be put back. @param {LineComment} comment */
  remove(comment) {
    if (wordsOf(comment)) this.removed = comment;
    this.#delete([comment]);
  }

  /** One that has been edited since it was sent stays. @param {LineComment[]} sent */
  dropSent(sent) {
    this.removed = undefined;
    this.#delete(sent.filter((comment) => this.get(comment.id) === comment));
  }

  /** @param {LineComment[]} comments */
  #delete(comments) {
    for (const { id } of comments) {
      this.#all.delete(id);
      localStorage.removeItem(this.#prefix + id);
    }
    this.#onChange(false);
  }

  /** @param {string} key */
  #load(key) {
    const stored = localStorage.getItem(key);
    const id = key.slice(this.#prefix.length);
    if (stored) this.#all.set(id, JSON.parse(stored));
    else this.#all.delete(id);
  }
}
