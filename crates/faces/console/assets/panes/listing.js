// What is in each folder of a sandbox: the filetree, and from the shell the names that the filetree cannot give.

import { pause } from "../server/api.js";
import { isAmbiguous } from "../server/bytes.js";
import { listRaw } from "../server/raw-files.js";
import { Tree } from "../server/tree.js";
import { describeError } from "../ui/dom.js";

/** The pause between two listings of a folder by the shell. */
const RAW_GAP_MILLISECONDS = 500;

/** @typedef {import("../server/tree.js").Entry} Entry */
/** `note` says why some entries may be missing. @typedef {{entries: Entry[], note?: string}} Contents */

export class Listing {
  tree = new Tree();
  /** By the folder's path. @type {Map<string, Contents & {changes: number, isReading: boolean}>} */
  #raw = new Map();
  #id;
  #onRead;
  #signal;

  /** @param {string} id @param {() => void} onRead the shell has listed a folder @param {AbortSignal} signal */
  constructor(id, onRead, signal) {
    this.#id = id;
    this.#onRead = onRead;
    this.#signal = signal;
  }

  /** @param {string[]} path @returns {Contents} */
  contents(path) {
    if (path.some(isAmbiguous)) return this.#rawContents(path);
    const folder = this.tree.find(path);
    const raw = folder?.hasAmbiguous ? this.#rawContents(path) : undefined;
    return { entries: [...(folder?.children?.values() ?? []), ...(raw?.entries ?? [])], note: raw?.note };
  }

  /** What the path leads to, or else the link that leads out of the tree. @param {string[]} path */
  find(path) {
    return this.tree.find(path) ?? this.contents(path.slice(0, -1)).entries.find(({ name }) => name === path.at(-1));
  }

  /** The last listing. Another is begun if that is out of date. @param {string[]} path */
  #rawContents(path) {
    const key = path.join("/");
    const raw = this.#raw.get(key) ?? { entries: [], note: "Listing…", changes: -1, isReading: false };
    this.#raw.set(key, raw);
    const read = async () => {
      raw.isReading = true;
      raw.changes = this.tree.ambiguousChanges;
      try {
        raw.entries = await listRaw(this.#id, path, this.#signal);
        raw.note = undefined;
      } catch (error) {
        raw.note = `Names that are not UTF-8 cannot be listed. ${describeError(error)}`;
      }
      this.#onRead();
      await pause(RAW_GAP_MILLISECONDS);
      raw.isReading = false;
      if (raw.changes !== this.tree.ambiguousChanges) this.#onRead();
    };
    if (!raw.isReading && raw.changes !== this.tree.ambiguousChanges) read();
    return raw;
  }
}
