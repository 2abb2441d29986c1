// Shows an attachment. A picture is drawn as pixels and any other file is a download, so nothing in either can run.

import { ask } from "../ui/dialog.js";
import { button, describeError, fill, h, icon, save } from "../ui/dom.js";
import { escapeName, size } from "../ui/format.js";
import { download } from "../server/attachments.js";

/** The longer side: twice what is shown, for dense screens. */
const THUMBNAIL_PIXELS = 480;
const PICTURE_PIXELS_MAX = 4096;
const THUMBNAILS_KEPT_MAX = 50;

/** A tool's picture has no size. @typedef {{id: string, filename: string, bytes?: number}} Picture */

/** By the attachment's id, oldest first. One picture is shown in a draft, then as waiting, then in the transcript.
 * @type {Map<string, Promise<HTMLCanvasElement>>} */
const thumbnails = new Map();

/** @param {ImageBitmap | HTMLCanvasElement} source @param {number} pixelsMax */
function draw(source, pixelsMax) {
  const scale = Math.min(1, pixelsMax / Math.max(source.width, source.height));
  const canvas = h("canvas", { width: Math.ceil(source.width * scale), height: Math.ceil(source.height * scale) });
  const context = canvas.getContext("2d");
  if (context)
    Object.assign(context, { imageSmoothingQuality: "high" }).drawImage(source, 0, 0, canvas.width, canvas.height);
  return canvas;
}

/** @param {Blob} bytes @param {number} pixelsMax */
async function decode(bytes, pixelsMax) {
  const bitmap = await createImageBitmap(bytes);
  const canvas = draw(bitmap, pixelsMax);
  bitmap.close();
  return canvas;
}

/** @param {Picture} picture @param {Blob} [local] */
async function thumbnail(picture, local) {
  const make = async () => decode(local ?? (await download(picture)), THUMBNAIL_PIXELS);
  const made = thumbnails.get(picture.id) ?? make();
  thumbnails.set(picture.id, made);
  if (thumbnails.size > THUMBNAILS_KEPT_MAX) thumbnails.delete([...thumbnails.keys()][0]);
  made.catch(() => thumbnails.delete(picture.id));
  return draw(await made, THUMBNAIL_PIXELS);
}

/** @param {Picture} picture */
function enlarge(picture) {
  const frame = h("div", { class: "enlarged" }, h("p", { class: "empty" }, "Reading…"));
  const bytes = download(picture);
  bytes
    .then((bytes) => decode(bytes, PICTURE_PIXELS_MAX))
    .then(
      (canvas) => fill(frame, Object.assign(canvas, { role: "img", ariaLabel: escapeName(picture.filename) })),
      (error) => fill(frame, h("p", { class: "error-text", role: "alert" }, describeError(error))),
    );
  const action = async () => save(picture.filename, await bytes.catch(() => download(picture)));
  return ask({ title: escapeName(picture.filename), verb: "Download", action }, frame);
}

/** A thumbnail, which is fetched when it comes into view.
 * @param {Picture} picture @param {Blob} [local] its bytes, if the page has them */
export function pictureView(picture, local) {
  const name = escapeName(picture.filename);
  const show = async () => {
    await thumbnail(picture, local).then(
      (canvas) => fill(element, canvas),
      (error) => fill(element, icon("alert"), h("span", { class: "clipped", title: describeError(error) }, name)),
    );
  };
  const open = () => (element.querySelector("canvas") || show(), enlarge(picture));
  const element = button("", open, { look: "attachment picture", title: name });
  element.ariaLabel = `Show ${name}`;
  const inView = new IntersectionObserver((seen) => {
    if (!seen.some(({ isIntersecting }) => isIntersecting)) return;
    inView.disconnect();
    show();
  });
  inView.observe(element);
  return element;
}

/** @param {Attachment} attachment @param {Blob} [local] its bytes, if the page has them */
export function attachmentView(attachment, local) {
  if (attachment.mediaType.startsWith("image/")) return pictureView(attachment, local);
  const name = escapeName(attachment.filename);
  const get = async () => save(attachment.filename, await download(attachment));
  const element = button(name, get, { icon: "file", look: "attachment", title: `Download ${name}` });
  element.append(h("small", {}, size(attachment.bytes)));
  return element;
}

/** @param {Attachment[]} attachments */
export function attachmentList(attachments) {
  return attachments.length > 0 && h("div", { class: "attachments" }, ...attachments.map((it) => attachmentView(it)));
}
