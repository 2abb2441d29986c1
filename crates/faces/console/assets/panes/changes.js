// The diff of all the agent's work.

import { button, describeError, fill, h, save } from "../ui/dom.js";
import { count, escapeName, size } from "../ui/format.js";
import { pause, received, request } from "../server/api.js";
import { code } from "../server/render.js";

/** In UTF-16 units. The download has the rest. */
const PATCH_UNITS_MAX = 8 << 20;
const FILES_MAX = 1000;
/** Files are unfolded at first while their lines together are fewer. */
const UNFOLDED_LINES_MAX = 1500;
/** The pause between two reads, since each one computes the whole diff. */
const READ_GAP_MILLISECONDS = 2000;

/** @type {Record<string, string>} */
const ESCAPES = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

/** The two paths of a heading are the same, and git quotes one that has unusual bytes. @param {string} heading */
function pathOf(heading) {
  const second = heading.slice((heading.length + 1) / 2);
  if (!second.startsWith('"')) return second.slice("b/".length);
  const bytes = [...second.slice('"b/'.length, -1).matchAll(/\\([0-7]{3})|\\(.)|[^]/gu)].flatMap(
    ([all, octal, letter]) =>
      octal ? [parseInt(octal, 8)] : [...new TextEncoder().encode(letter ? (ESCAPES[letter] ?? letter) : all)],
  );
  return new TextDecoder().decode(new Uint8Array(bytes));
}

/** @param {string} text one file's part of a patch, after `diff --git ` */
function parse(text) {
  const lines = text.split("\n");
  const first = lines.findIndex((line) => line.startsWith("@@"));
  const [head, hunks] = first < 0 ? [lines, []] : [lines.slice(0, first), lines.slice(first)];
  const notes = { "new file": "new", "deleted file": "deleted", "new mode": "mode", "GIT binary": "binary" };
  const tags = Object.entries(notes).filter(([start]) => head.some((line) => line.startsWith(start)));
  const [added, removed] = ["+", "-"].map((sign) => hunks.filter((line) => line.startsWith(sign)).length);
  return { text, path: pathOf(lines[0]), tags: tags.map(([, tag]) => tag), hunks, added, removed };
}

/** @param {{added: number, removed: number}} lines */
function lineCounts({ added, removed }) {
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
  const summary = h("summary", {}, h("code", {}, escapeName(file.path)), ...tags, lineCounts(file));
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

/** @param {string} id @param {AbortSignal} signal @returns {import("../app/agent.js").Pane} */
export function changesPane(id, signal) {
  const get = () => request("GET", `api/agents/${id}/diff`, { signal });
  const total = h("p", { class: "clipped" }, "Comparing…");
  const body = h("div", { class: "body" });
  /** By path. @type {Map<string, {text: string, element: HTMLDetailsElement}>} */
  let views = new Map();

  /** @param {string} patch */
  const show = (patch) => {
    const parts = `\n${patch.replace(/\n$/, "")}`.split("\ndiff --git ").slice(1);
    const files = parts.slice(0, FILES_MAX).map(parse);
    let room = UNFOLDED_LINES_MAX;
    const before = views;
    const elements = /** @type {Child[]} */ ([]);
    views = new Map();
    for (const file of files) {
      // A file that has become a symlink is there twice.
      const key = `${file.tags.includes("deleted")} ${file.path}`;
      const old = before.get(key);
      const fits = file.hunks.length <= room;
      if (fits) room -= file.hunks.length;
      const element = old?.text === file.text ? old.element : fileView(file, old?.element.open ?? fits);
      views.set(key, { text: file.text, element });
      elements.push(element);
    }
    const sum = (/** @type {"added" | "removed"} */ side) => files.reduce((lines, file) => lines + file[side], 0);
    const cut = patch.length > PATCH_UNITS_MAX || parts.length > FILES_MAX;
    const limit = `At most ${count(FILES_MAX, "file")} and ${size(PATCH_UNITS_MAX)} are shown. The download has all.`;
    const note = cut ? limit : !files.length && "No changes yet. All that the agent adds, edits or removes shows here.";
    fill(
      total,
      h("b", {}, `${count(files.length, "file")} changed`),
      lineCounts({ added: sum("added"), removed: sum("removed") }),
    );
    fill(body, ...elements, note && h("p", { class: "empty" }, note));
  };

  const read = async () => {
    try {
      show(await readStart(await get(), signal));
    } catch (error) {
      fill(total, h("span", { class: "error-text", title: describeError(error) }, describeError(error)));
    }
  };

  let stale = false;
  let reading = false;
  const refresh = async () => {
    stale = true;
    if (reading) return;
    for (reading = true; stale && !signal.aborted; await pause(READ_GAP_MILLISECONDS)) {
      stale = false;
      await read();
    }
    reading = false;
  };
  refresh();

  const download = async () => save(`towline-${id.slice(0, 8)}.patch`, await received((await get()).blob(), signal));
  const buttons = [
    button("Refresh", refresh, { icon: "retry", look: "bare" }),
    button("Patch", download, { icon: "download" }),
  ];
  return { element: h("div", {}, h("header", {}, total, ...buttons), body), refresh };
}
