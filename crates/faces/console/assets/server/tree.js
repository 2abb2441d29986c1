// A sandbox's files, kept up to date from the filetree channel's postcard events.

import { isAmbiguous } from "./bytes.js";

/** A changed file is a new object.
 * @typedef {object} Entry
 * @property {string} name
 * @property {number} [size]
 * @property {string[]} [target] a symlink's
 * @property {Map<string, Entry>} [children] a folder's
 * @property {boolean} [hasAmbiguous] the folder may have names that are not UTF-8. The channel gives several of those as
 *   one, so `children` leaves them out */

const EVENT = { snapshot: 0, removed: 3 };
const NODE = { file: 0, folder: 1 };
/** As in Linux. */
const LINKS_FOLLOWED_MAX = 40;
const names = new TextDecoder("utf-8", { ignoreBOM: true });

class Reader {
  #bytes;
  #at = 0;
  metAmbiguous = false;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.#bytes = bytes;
  }

  number() {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = this.#bytes[this.#at++] ?? 0;
      value += (byte % 128) * scale;
      if (byte < 128) return value;
    }
  }

  optional() {
    return this.number() ? this.number() : undefined;
  }

  text() {
    const length = this.number();
    return names.decode(this.#bytes.subarray(this.#at, (this.#at += length)));
  }

  path() {
    return Array.from({ length: this.number() }, () => this.text());
  }

  /** @param {string} name @returns {Entry} */
  folder(name) {
    const all = Array.from({ length: this.number() }, () => this.entry());
    const exact = all.filter((entry) => !isAmbiguous(entry.name));
    const hasAmbiguous = exact.length < all.length;
    this.metAmbiguous ||= hasAmbiguous;
    return { name, children: new Map(exact.map((entry) => [entry.name, entry])), hasAmbiguous };
  }

  /** @returns {Entry} */
  entry() {
    const kind = this.number();
    const name = this.text();
    const first = kind === NODE.file ? { size: this.optional() } : kind === NODE.folder ? {} : { target: this.path() };
    // The two times, and whether a folder is watched, are not shown.
    this.optional();
    this.optional();
    if (kind !== NODE.folder) return { name, ...first };
    this.number();
    return this.folder(name);
  }
}

export class Tree {
  /** Grows with each event about a name that is not UTF-8. */
  ambiguousChanges = 0;
  /** @type {Entry} */
  #root = { name: "", children: new Map() };

  /** Follows symlinks. @param {string[]} path */
  find(path) {
    /** @type {Entry | undefined} */
    let entry = this.#root;
    const rest = [...path];
    for (let links = 0; entry && rest.length; ) {
      entry = entry.children?.get(/** @type {string} */ (rest.shift()));
      if (!entry?.target) continue;
      rest.unshift(...entry.target);
      entry = ++links > LINKS_FOLLOWED_MAX ? undefined : this.#root;
    }
    return entry;
  }

  /** @param {Uint8Array} event */
  apply(event) {
    const reader = new Reader(event);
    const kind = reader.number();
    if (kind === EVENT.snapshot) this.#root = reader.folder("");
    else this.#change(reader.path(), kind === EVENT.removed ? undefined : reader.entry());
    if (reader.metAmbiguous) this.ambiguousChanges++;
  }

  /** @param {string[]} path @param {Entry | undefined} entry */
  #change(path, entry) {
    const ambiguous = path.findIndex(isAmbiguous);
    // With no such name this is -1, which gives the parent.
    const folder = this.#at(path.slice(0, ambiguous));
    const name = path.at(-1) ?? "";
    if (!folder) return;
    if (ambiguous >= 0) {
      folder.hasAmbiguous = true;
      this.ambiguousChanges++;
    } else if (entry) folder.children?.set(name, entry);
    else folder.children?.delete(name);
  }

  /** Follows no symlink, as a late event may be about a folder that has become one. @param {string[]} path */
  #at(path) {
    return path.reduce((/** @type {Entry | undefined} */ entry, name) => entry?.children?.get(name), this.#root);
  }
}
