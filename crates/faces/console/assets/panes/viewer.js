// One file's content. It is shown as text or drawn as pixels, so nothing in it can run.

import { button, describeError, fill, h } from "../ui/dom.js";
import { size } from "../ui/format.js";
import { showName } from "../server/bytes.js";
import { allRendered, code } from "../server/render.js";

const TEXT_BYTES_MAX = 1 << 20;
const PICTURE_BYTES_MAX = 16 << 20;

/** @typedef {(path: string[], bytesMax: number) => Promise<Blob>} Read */

const note = (/** @type {string} */ text) => h("p", { class: "empty" }, text);

/** @param {string[]} path @param {number} bytes @param {Read} read */
async function content(path, bytes, read) {
  const name = path.at(-1) ?? "";
  const picture = /\.(png|jpe?g|gif|webp|avif|bmp|ico)$/i.test(name);
  const bytesMax = picture ? PICTURE_BYTES_MAX : TEXT_BYTES_MAX;
  const blob = bytes <= bytesMax && (await read(path, bytesMax));
  if (!blob || blob.size > bytesMax) return note(`It is larger than ${size(bytesMax)}. Download it to look at it.`);
  const bitmap = picture && (await createImageBitmap(blob).catch(() => undefined));
  if (bitmap) {
    const canvas = h("canvas", { width: bitmap.width, height: bitmap.height, role: "img", "aria-label": showName(name) });
    canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
    return canvas;
  }
  const text = await blob.text();
  if (text.includes("\0")) return note("It is not text. Download it to look at it.");
  return text ? code({ kind: "code", text, language: name }) : note("It is empty.");
}

/** @param {string[]} path @param {Read} read @param {() => void} onDownload @param {() => void} onBack */
export function viewer(path, read, onDownload, onBack) {
  const body = h("div", { class: "body", tabindex: 0 }, note("Reading…"));
  const back = button("Back to the files", onBack, { icon: "back", look: "bare" });
  const download = button("Download", onDownload, { icon: "download" });
  const title = h("p", { class: "clipped" }, h("code", {}, showName(path.slice(1).join("/"))));
  /** @type {import("../server/tree.js").Entry | undefined | null} */
  let shown = null;
  let reading = Promise.resolve();

  /** Reads the file again if it has changed. @param {import("../server/tree.js").Entry | undefined} entry */
  const show = (entry) => {
    if (entry === shown) return;
    shown = entry;
    reading = reading.then(async () => {
      if (entry !== shown) return;
      const made = entry && (await content(path, entry.size ?? 0, read).catch((error) => note(describeError(error))));
      await allRendered();
      fill(body, made ?? note("It has been removed."));
    });
  };
  return { element: h("div", {}, h("header", {}, back, title, download), body), path, show, back };
}
