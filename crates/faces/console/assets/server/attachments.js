// Uploads and downloads the files that go with messages.

import { lengthError, size } from "../ui/format.js";
import { call, received, request, withDeadline } from "./api.js";
import { ApiError } from "./http.js";

/** The server's limits, for one file and for one message. */
const ATTACHMENT_BYTES_MAX = 32 << 20;
export const ATTACHMENTS_MAX = 10;

/** A transfer is given this long, and as much more as it needs at the slowest rate. */
const TRANSFER_SECONDS_MIN = 30;
const BYTES_PER_SECOND_MIN = 64 << 10;

export const LONG_TEXT_NAME = "message.txt";
/** How much of a long text's first line stays in the message, to name it. */
const OPENING_CHARACTERS = 200;
const LONG_TEXT_KEY = "long-text";

/** @param {number} bytes */
const secondsFor = (bytes) => TRANSFER_SECONDS_MIN + Math.floor(bytes / BYTES_PER_SECOND_MIN);

/** Empty if the file is small enough. @param {Blob} file */
export function sizeError(file) {
  return file.size > ATTACHMENT_BYTES_MAX ? `it is larger than ${size(ATTACHMENT_BYTES_MAX)}` : "";
}

/** It is safe to repeat: an upload that no message names expires.
 * @param {File} file @param {AbortSignal} [cancel] @returns {Promise<Attachment>} */
export async function upload(file, cancel) {
  if (sizeError(file)) throw new Error(sizeError(file));
  // Left to `fetch`, a file that cannot be read would look like a server that cannot be reached.
  const body = await file.arrayBuffer().catch(() => {
    throw new Error("it is a folder, or has changed since it was chosen");
  });
  const name = encodeURIComponent(file.name.toWellFormed().replace(/[\p{Cc}/]/gu, "_"));
  const post = (/** @type {AbortSignal} */ deadline) => {
    const signal = cancel ? AbortSignal.any([deadline, cancel]) : deadline;
    return call("POST", `api/attachments?name=${name}`, { body, signal });
  };
  return (await withDeadline(secondsFor(file.size), post)).attachment;
}

/** @param {{id: string, bytes?: number}} attachment */
export function download({ id, bytes = ATTACHMENT_BYTES_MAX }) {
  return withDeadline(secondsFor(bytes), async (signal) => {
    const response = await request("GET", `api/attachments/${id}`, { signal });
    return received(response.blob(), signal);
  });
}

/** As a request names them. @param {Attachment[]} attachments */
export function idsOf(attachments) {
  return attachments.length ? attachments.map(({ id }) => id) : undefined;
}

/** @param {Row} row */
export function attachmentsOf(row) {
  return /** @type {Attachment[]} */ (row.parts.filter(({ type }) => type === "file"));
}

/** Says why a text cannot be sent to this model. `shell` runs its text, and takes no files.
 * @param {string} text @param {string | undefined} model */
export function textError(text, model) {
  return model?.trim().toLowerCase() === "shell" ? lengthError(text) : "";
}

/** Trims a message. A text that is still past the server's bound is uploaded, and only its opening stays.
 * @param {Content} content @param {string | undefined} model @returns {Promise<Content>} */
export async function fitMessage({ text, attachments }, model) {
  if (textError(text, model)) throw new Error(textError(text, model));
  const isLong = !!lengthError(text);
  if (attachments.length + Number(isLong) > ATTACHMENTS_MAX) {
    throw new Error(`a message takes at most ${ATTACHMENTS_MAX} files${isLong ? ", and its long text is one" : ""}`);
  }
  if (!isLong) return { text: text.trim(), attachments };
  const opening = text.trimStart().match(new RegExp(`.{0,${OPENING_CHARACTERS}}`, "u"))?.[0];
  return {
    text: `${opening}\n\n(That is only how my message begins. All of it is attached, as ${LONG_TEXT_NAME}.)`,
    attachments: [await uploadLongText(text), ...attachments],
  };
}

/** The same text gives the same attachment, also after a reload. A start that is tried again is then the same request,
 * and makes no second agent. @param {string} text @returns {Promise<Attachment>} */
async function uploadLongText(text) {
  const file = new File([text], LONG_TEXT_NAME);
  try {
    const last = JSON.parse(sessionStorage.getItem(LONG_TEXT_KEY) ?? "null");
    const attachment = last && (await isCopyOf(last, file)) ? last : await upload(file);
    sessionStorage.setItem(LONG_TEXT_KEY, JSON.stringify(attachment));
    return attachment;
  } catch (error) {
    throw new Error(`the text could not be uploaded as a file: ${/** @type {Error} */ (error).message}`);
  }
}

/** False also once it has expired, or its agent has been erased. @param {Attachment} attachment @param {File} file */
async function isCopyOf(attachment, file) {
  if (attachment.bytes !== file.size) return false;
  return download(attachment).then(
    async (stored) => (await stored.text()) === (await file.text()),
    (error) => (error instanceof ApiError && error.slug === "not-found" ? false : Promise.reject(error)),
  );
}
