// Where drafts are kept. One box can have several versions of its draft, written in different tabs. Each is in
// `localStorage` under a key of its own, so none wipes another, and all outlast the browser. A tab also keeps the one
// that it is working on in its `sessionStorage`.

import { newKey } from "../server/http.js";

/** `files` is a list in JSON, or empty. @typedef {{text: string, files: string}} Version */

/** @type {Version} */
export const BLANK = { text: "", files: "" };

/** @param {Version} one @param {Version} other */
export const isSame = (one, other) => one.text === other.text && one.files === other.files;

const PREFIX = "drafts:";

/** With their keys in `localStorage`, the last written first. @param {string} key @returns {[string, Version][]} */
function stored(key) {
  const names = Object.keys(localStorage).filter((name) => name.startsWith(`${PREFIX}${key} `));
  names.sort().reverse();
  return names.map((name) => [name, JSON.parse(localStorage.getItem(name) ?? JSON.stringify(BLANK))]);
}

/** @param {string} key @returns {Version | undefined} */
function own(key) {
  return JSON.parse(sessionStorage.getItem(PREFIX + key) ?? "null") ?? undefined;
}

/** This tab's version, or else the one that was written last. @param {string} key */
export function readDraft(key) {
  // Release 0.1.0 kept the bare text under the key itself.
  const text = localStorage.getItem(key);
  if (text && writeDraft(key, { text, files: "" }, BLANK)) localStorage.removeItem(key);
  return own(key) ?? stored(key).at(0)?.[1] ?? BLANK;
}

/** The versions other than `shown`, the last written first. @param {string} key @param {Version} shown */
export function otherDrafts(key, shown) {
  return stored(key).flatMap(([, version]) => (isSame(version, shown) ? [] : [version]));
}

/** Makes it this tab's version. Returns false if the browser has no room for it.
 * @param {string} key @param {Version} version @param {Version} replaced */
export function writeDraft(key, version, replaced) {
  for (const it of [replaced, version]) removeDraft(key, it);
  if (isSame(version, BLANK)) return true;
  try {
    sessionStorage.setItem(PREFIX + key, JSON.stringify(version));
    localStorage.setItem(`${PREFIX}${key} ${Date.now()} ${newKey()}`, JSON.stringify(version));
    return true;
  } catch {
    return false;
  }
}

/** @param {string} key @param {Version} version */
export function removeDraft(key, version) {
  for (const [name, it] of stored(key)) if (isSame(it, version)) localStorage.removeItem(name);
  if (isSame(own(key) ?? BLANK, version)) sessionStorage.removeItem(PREFIX + key);
}

// Another tab has begun with this tab's version, and has changed it. So there are two now.
addEventListener("storage", ({ key: name, oldValue, newValue }) => {
  if (!name?.startsWith(PREFIX) || oldValue === null || newValue !== null) return;
  const [key] = name.slice(PREFIX.length).split(" ");
  const version = JSON.parse(oldValue);
  if (!isSame(own(key) ?? BLANK, version) || stored(key).some(([, it]) => isSame(it, version))) return;
  localStorage.setItem(name, oldValue);
});
