// Where drafts are kept. Each tab has its own copy of what was written in it, which no other tab can wipe. The copy that
// was written last is also shared: a new tab begins with it, and it outlasts the browser.

const DRAFT_KEY = /^(start:task$|(draft|files):)/;

/** @param {string} key */
export function readDraft(key) {
  return sessionStorage.getItem(key) ?? localStorage.getItem(key) ?? "";
}

/** Returns false if the browser has no room for it.
 * @param {string} key @param {string} value empty to remove it @param {string} before what this tab had until now */
export function writeDraft(key, value, before) {
  try {
    if (value) for (const storage of [sessionStorage, localStorage]) storage.setItem(key, value);
    else removeDraft(key, before);
    return true;
  } catch {
    removeDraft(key, before);
    return false;
  }
}

/** Removes the copies that have this value. @param {string} key @param {string} value */
export function removeDraft(key, value) {
  for (const storage of [sessionStorage, localStorage]) if (storage.getItem(key) === value) storage.removeItem(key);
}

// When another tab has sent or deleted its draft, this tab's becomes the shared one.
addEventListener("storage", ({ key, newValue }) => {
  const own = key && DRAFT_KEY.test(key) && newValue === null && sessionStorage.getItem(key);
  if (own) writeDraft(key, own, own);
});
