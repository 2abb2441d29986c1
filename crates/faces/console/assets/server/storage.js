// `localStorage` and `sessionStorage` belong to one account at a time, so any module may keep that account's words in
// them under any key. They outlast a session that expires, and are emptied before another account's page runs.

const ACCOUNT_KEY = "account";

/** The keys of what has been written and not sent. The others hold the session and the user's choices. */
const UNSENT = /^(start:task$|(drafts?|files|outbox|edit|waiting|fork|pull-request|comments):)/;

/** @typedef {{id: string, name: string}} Account */

/** Whose the storage is. @returns {Account | undefined} */
export function storedAccount(storage = localStorage) {
  return JSON.parse(storage.getItem(ACCOUNT_KEY) ?? "null") ?? undefined;
}

/** Each tab calls this as it loads, because no other tab can reach its `sessionStorage`. @param {Account} account */
export function claimStorage(account) {
  for (const storage of [localStorage, sessionStorage]) {
    const last = storedAccount(storage);
    // What an earlier release left has no account's name on it.
    if (last && last.id !== account.id) storage.clear();
    storage.setItem(ACCOUNT_KEY, JSON.stringify(account));
  }
}

/** Removes what was written for an agent that has been erased. Every such key has its id. @param {string} id */
export function forgetAgent(id) {
  for (const storage of [localStorage, sessionStorage]) {
    for (const key of Object.keys(storage)) if (key.includes(id)) storage.removeItem(key);
  }
}

export function clearStorage() {
  localStorage.clear();
  sessionStorage.clear();
}

export function holdsUnsent() {
  return [localStorage, sessionStorage].flatMap(Object.keys).some((key) => UNSENT.test(key));
}
