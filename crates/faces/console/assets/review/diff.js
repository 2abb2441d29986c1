// The changed files of one diff. The list comes from the diffstat, and a file's patch is read when it is wanted.

import { call, received, request, withDeadline } from "../server/api.js";
import { decodeExactly, lossy } from "../server/bytes.js";
import { describeError } from "../ui/dom.js";
import { parsePatch } from "./parse.js";

/** The server gives up on a comparison after 120 s. */
const READ_SECONDS_MAX = 130;
const BATCH_FILES_MAX = 40;
const BATCH_LINES_MAX = 5000;
/** Reverse proxies refuse an address of 8 KiB. */
const BATCH_QUERY_BYTES_MAX = 6000;
/** It holds the patch of any one text file, since the server compares none over 8 MiB by lines. */
const BATCH_BYTES_MAX = 20 << 20;
/** Of binary files, only the headers are wanted. Those that come after a large one are asked for again. */
const BINARY_BYTES_MAX = 256 << 10;

/** @typedef {{path: string, oldPath?: string, added: number, removed: number, binary: boolean}} FileStat */
/** It stays the same object for as long as the file is in the diff.
 * @typedef {object} ChangedFile
 * @property {FileStat} stat
 * @property {number} twin how many files before it have the same path in the diffstat, which is lossy
 * @property {import("./parse.js").FilePatch} [patch]
 * @property {string} [failure] why the last read gave no patch
 * @property {number} revision the read of the list after which the patch was last asked for
 * @property {boolean} [isBulky] its batch gave no patch at all, so it is read alone
 */

/** As exactly as it is known. @param {ChangedFile} file */
export const pathOf = (file) => file.patch?.path ?? file.stat.path;

/** A glob for just this path. The first backslash keeps it from also naming a folder. @param {string} path */
function pathspec(path) {
  const escaped = path.replace(/^[^\ufffd]|[*?[\\]/gu, "\\$&");
  return escaped.replace(/\ufffd+/g, "[! -~]*");
}

/** @param {ChangedFile} file */
function queryOf({ stat }) {
  const paths = stat.oldPath ? [stat.path, stat.oldPath] : [stat.path];
  return paths.map((path) => `&path=${encodeURIComponent(pathspec(path))}`).join("");
}

/** The first of the files, and those of the others that can share its request. @param {ChangedFile[]} files */
function batchOf([first, ...others]) {
  if (first.isBulky) return [first];
  let lines = 0;
  let queryBytes = 0;
  const fits = (/** @type {ChangedFile} */ file) => {
    lines += file.stat.added + file.stat.removed;
    queryBytes += queryOf(file).length;
    return file === first || (lines <= BATCH_LINES_MAX && queryBytes <= BATCH_QUERY_BYTES_MAX);
  };
  // Among only some of the files, the server could find a rename that the list does not have.
  const alike = others.filter((file) => !file.isBulky && !file.stat.oldPath === !first.stat.oldPath);
  return [first, ...alike].slice(0, BATCH_FILES_MAX).filter(fits);
}

/** @param {string} path @param {number} bytesMax @param {AbortSignal} signal */
async function readStart(path, bytesMax, signal) {
  const { body } = await request("GET", path, { signal, seconds: READ_SECONDS_MAX });
  const reader = /** @type {ReadableStream<Uint8Array<ArrayBuffer>>} */ (body).getReader();
  const pieces = [];
  let bytes = 0;
  while (bytes <= bytesMax) {
    const { value } = await received(reader.read(), signal);
    if (!value) break;
    pieces.push(value);
    bytes += value.length;
  }
  reader.cancel().catch(() => {});
  return { text: decodeExactly(new Uint8Array(await new Blob(pieces).arrayBuffer())), isCut: bytes > bytesMax };
}

export class Diff {
  /** @type {ChangedFile[]} */
  files = [];
  #listsAsked = 0;
  /** The number of the request that gave the list. */
  #revision = 0;
  /** Whether a request is under way for text files (false), and for binary ones (true), which may be slow.
   * @type {Set<boolean>} */
  #busy = new Set();
  #signal;

  /** @param {string} path of the whole patch, with its query @param {AbortSignal} signal */
  constructor(path, signal) {
    this.path = path;
    this.#signal = signal;
  }

  /** The checkpoint with which it begins, unless that is the start. */
  get from() {
    const from = new URLSearchParams(this.path.split("?")[1]).get("from");
    return from === null ? undefined : Number(from);
  }

  /** Reads the list again. Equal counts do not mean an equal patch, so every patch is then out of date. */
  async refresh() {
    const options = { signal: this.#signal, seconds: READ_SECONDS_MAX };
    const number = ++this.#listsAsked;
    /** @type {{files: FileStat[]}} */
    const { files } = await call("GET", this.path.replace(/\/diff\b/, "/diffstat"), options);
    // The answer to a later request has come first.
    if (number < this.#revision) return;
    const before = new Map(this.files.map((file) => [`${file.twin} ${file.stat.path}`, file]));
    /** @type {Map<string, number>} */
    const seen = new Map();
    this.#revision = number;
    this.files = files.map((stat) => {
      const twin = seen.get(stat.path) ?? 0;
      seen.set(stat.path, twin + 1);
      return Object.assign(before.get(`${twin} ${stat.path}`) ?? { twin, revision: 0 }, { stat });
    });
  }

  /** Reads the patches that are wanted and out of date, the longest unread first.
   * @param {() => ChangedFile[]} wanted is asked again after each request @param {() => void} onRead */
  fetch(wanted, onRead) {
    const work = async (/** @type {boolean} */ isBinary) => {
      this.#busy.add(isBinary);
      while (!this.#signal.aborted) {
        const due = wanted().filter((file) => file.stat.binary === isBinary && file.revision < this.#revision);
        if (!due.length) break;
        await this.#read(batchOf(due.sort((a, b) => a.revision - b.revision)));
        onRead();
      }
      this.#busy.delete(isBinary);
    };
    for (const isBinary of [false, true]) if (!this.#busy.has(isBinary)) work(isBinary);
  }

  /** @param {ChangedFile[]} batch */
  async #read(batch) {
    const { binary, oldPath } = batch[0].stat;
    const [route, query] = this.path.split("?");
    const parameters = new URLSearchParams(query);
    parameters.set("renames", `${!!oldPath}`);
    const path = `${route}?${parameters}${batch.map(queryOf).join("")}`;
    for (const file of batch) file.revision = this.#revision;
    try {
      const { text, isCut } = await withDeadline(READ_SECONDS_MAX, (deadline) =>
        readStart(path, binary ? BINARY_BYTES_MAX : BATCH_BYTES_MAX, AbortSignal.any([this.#signal, deadline])),
      );
      const patches = parsePatch(text, isCut);
      const found = batch.map(({ stat, twin }) => patches.filter(({ path }) => lossy(path) === stat.path).at(twin));
      batch.forEach((file, at) => {
        const patch = found[at];
        if (!patch && isCut && batch.length > 1) {
          file.revision = 0;
          file.isBulky = !found.some(Boolean);
          return;
        }
        if (patch?.source !== file.patch?.source) file.patch = patch;
        const missing = isCut ? "It is too large to be shown." : "It has changed since the list was read.";
        file.failure = patch ? undefined : missing;
      });
    } catch (error) {
      for (const file of batch) file.failure = describeError(error);
    }
  }
}
