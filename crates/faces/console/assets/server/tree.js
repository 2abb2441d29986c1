// A sandbox's files, kept up to date from the filetree channel's postcard events.

/** A folder has `children`, and a symlink a `target`. A changed file is a new object.
 * @typedef {{name: string, size?: number, target?: string[], children?: Map<string, Entry>}} Entry */

const EVENT = { snapshot: 0, removed: 3 };
const NODE = { file: 0, folder: 1 };
const names = new TextDecoder("utf-8", { ignoreBOM: true });

class Reader {
  #bytes;
  #at = 0;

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

  children() {
    return new Map(Array.from({ length: this.number() }, () => this.entry()).map((entry) => [entry.name, entry]));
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
    return { name, children: this.children() };
  }
}

export class Tree {
  /** @type {Entry} */
  #root = { name: "", children: new Map() };

  /** @param {string[]} path */
  find(path) {
    return path.reduce((/** @type {Entry | undefined} */ entry, name) => entry?.children?.get(name), this.#root);
  }

  /** @param {Uint8Array} event */
  apply(event) {
    const reader = new Reader(event);
    const kind = reader.number();
    if (kind === EVENT.snapshot) {
      this.#root.children = reader.children();
      return;
    }
    const path = reader.path();
    const name = path.pop() ?? "";
    const siblings = this.find(path)?.children;
    if (kind === EVENT.removed) siblings?.delete(name);
    else siblings?.set(name, reader.entry());
  }
}
