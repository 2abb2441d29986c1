// Reads a patch from the server, and shows it file by file.

import { describeError, fill, h } from "../ui/dom.js";
import { count, escapeName, size } from "../ui/format.js";
import { received, request } from "../server/api.js";
import { code } from "../server/render.js";

/** In UTF-16 units. The rest is not read. */
const PATCH_UNITS_MAX = 8 << 20;
const FILES_MAX = 1000;
/** Files are unfolded at first while their lines together are fewer. */
const UNFOLDED_LINES_MAX = 1500;

/** @type {Record<string, string>} */
const ESCAPES = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

/** Git quotes a path that has unusual bytes. @param {string} path */
function unquote(path) {
  if (!path.startsWith('"')) return path;
  const bytes = [...path.slice(1, -1).matchAll(/\\([0-7]{3})|\\(.)|[^]/gu)].flatMap(([all, octal, letter]) =>
    octal ? [parseInt(octal, 8)] : [...new TextEncoder().encode(letter ? (ESCAPES[letter] ?? letter) : all)],
  );
  return new TextDecoder().decode(new Uint8Array(bytes));
}

/** @param {string[]} head a file's lines before its first hunk */
function pathsOf(head) {
  const [oldPath, path] = ["rename from ", "rename to "].map((start) => {
    const line = head.find((line) => line.startsWith(start));
    return line && unquote(line.slice(start.length));
  });
  // Unless it is a rename, the first line has the same path twice.
  return { oldPath, path: path ?? unquote(head[0].slice((head[0].length + 1) / 2)).slice("b/".length) };
}

/** @param {string} text one file's part of a patch, after `diff --git ` */
function parse(text) {
  const lines = text.split("\n");
  const first = lines.findIndex((line) => line.startsWith("@@"));
  const [head, hunks] = first < 0 ? [lines, []] : [lines.slice(0, first), lines.slice(first)];
  const notes = { "new file": "new", "deleted file": "deleted", "new mode": "mode", "GIT binary": "binary" };
  const tags = Object.entries(notes).filter(([start]) => head.some((line) => line.startsWith(start)));
  const [added, removed] = ["+", "-"].map((sign) => hunks.filter((line) => line.startsWith(sign)).length);
  return { text, ...pathsOf(head), tags: tags.map(([, tag]) => tag), hunks, added, removed };
}

/** @param {{added: number, removed: number}[]} files */
export function lineCounts(files) {
  const added = files.reduce((lines, file) => lines + file.added, 0);
  const removed = files.reduce((lines, file) => lines + file.removed, 0);
  const side = (/** @type {string} */ kind, /** @type {string} */ text) => h("span", { class: kind }, text);
  return h(
    "small",
    { class: "line-counts" },
    added > 0 && side("plus", `+${added}`),
    removed > 0 && side("minus", `−${removed}`),
  );
}

/** @param {ReturnType<typeof parse>} file @param {boolean} open */
function fileView(file, open) {
  const tags = file.tags.map((tag) => h("span", { class: "tag" }, tag));
  const name = file.oldPath ? `${file.oldPath} → ${file.path}` : file.path;
  const summary = h("summary", {}, h("code", {}, escapeName(name)), ...tags, lineCounts([file]));
  const unfold = () => {
    if (!element.open || element.childElementCount > 1 || !file.hunks.length) return;
    element.append(code({ kind: "hunks", text: file.hunks.join("\n"), language: file.path }));
  };
  const element = h("details", { class: "change", open, ontoggle: unfold }, summary);
  unfold();
  return element;
}

/** @param {Response} response @param {AbortSignal} signal */
async function readStart({ body }, signal) {
  const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  while (text.length <= PATCH_UNITS_MAX) {
    const { value, done } = await received(reader.read(), signal);
    if (done) break;
    text += value;
  }
  reader.cancel();
  return text;
}

export class Patch {
  element = h("div", { class: "patch" }, h("p", { class: "empty" }, "Comparing…"));
  /** The number of files and lines, for a heading. */
  total = h("p", { class: "clipped" });
  /** Whether the last `load` succeeded, or is still running. */
  isLoaded = false;
  #emptyNote;
  /** By path. @type {Map<string, {text: string, element: HTMLDetailsElement}>} */
  #views = new Map();

  /** @param {string} emptyNote shown in place of an empty patch */
  constructor(emptyNote) {
    this.#emptyNote = emptyNote;
  }

  /** A failure is shown above the files of the last load. @param {string} path @param {AbortSignal} signal */
  async load(path, signal) {
    this.isLoaded = true;
    try {
      this.#show(await readStart(await request("GET", path, { signal }), signal));
    } catch (error) {
      this.isLoaded = false;
      const failure = h("p", { class: "empty error-text", role: "alert" }, describeError(error));
      fill(this.element, failure, ...[...this.#views.values()].map(({ element }) => element));
    }
  }

  /** Files that have not changed keep their elements. @param {string} patch */
  #show(patch) {
    const parts = `\n${patch.replace(/\n$/, "")}`.split("\ndiff --git ").slice(1);
    const files = parts.slice(0, FILES_MAX).map(parse);
    let room = UNFOLDED_LINES_MAX;
    const before = this.#views;
    this.#views = new Map();
    const elements = files.map((file) => {
      // A file that has become a symlink is there twice.
      const key = `${file.tags.includes("deleted")} ${file.path}`;
      const old = before.get(key);
      const fits = file.hunks.length <= room;
      if (fits) room -= file.hunks.length;
      const element = old?.text === file.text ? old.element : fileView(file, old?.element.open ?? fits);
      this.#views.set(key, { text: file.text, element });
      return element;
    });
    const cut = patch.length > PATCH_UNITS_MAX || parts.length > FILES_MAX;
    const limit = `At most ${count(FILES_MAX, "file")} and ${size(PATCH_UNITS_MAX)} are shown. “towline diff” prints all.`;
    const note = cut ? limit : !files.length && this.#emptyNote;
    fill(this.total, h("b", {}, `${count(files.length, "file")} changed`), lineCounts(files));
    fill(this.element, ...elements, note && h("p", { class: "empty" }, note));
  }
}
