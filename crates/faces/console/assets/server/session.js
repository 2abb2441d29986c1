// This browser's session. Its secret is never sent. The server shows that it knows the secret, and the page then signs a
// ticket that is good for that run of the server alone.

import { hmac } from "./hmac.js";
import { newKey, sendRequest, unreachable, withDeadline } from "./http.js";

export const SESSION_KEY = "session";

export const ANSWER_SECONDS_MAX = 20;

/** @type {Promise<string> | undefined} */
let current;
/** The session with which this page began. Its requests never go out under a later one, which may be another account's.
 * @type {string | null | undefined} */
let own;

export function hasSession() {
  return localStorage.getItem(SESSION_KEY) !== null;
}

/** Tells the page to ask for a sign-in. It is not reloaded, as another program may have the port by now.
 * @param {string} [reason] */
export function showSignIn(reason) {
  dispatchEvent(new CustomEvent("signed-out", { detail: reason }));
}

/** The bearer token for requests. Once the page is signed out this never settles, which suspends every request. */
export function ticket() {
  return (current ??= resume().catch((error) => {
    forgetTicket();
    throw error;
  }));
}

/** Call this when the server may have gone. Nothing more is sent until it has again proved that it knows the secret. */
export function forgetTicket() {
  current = undefined;
}

/** @param {string} [reason] @returns {Promise<never>} */
function halt(reason) {
  showSignIn(reason);
  return new Promise(() => {});
}

async function resume() {
  const stored = localStorage.getItem(SESSION_KEY);
  own ??= stored;
  if (!stored || stored !== own) return halt();
  const { id, secret } = JSON.parse(stored);
  const nonce = newKey();
  const ask = async (/** @type {AbortSignal} */ signal) =>
    (await sendRequest("POST", "console/resume", "", { body: { id, nonce }, signal })).json();
  const answer = await withDeadline(ANSWER_SECONDS_MAX, ask).catch(() => undefined);
  // The stored session is kept, because this answer may come from another program that has taken the port.
  if (answer?.error === "invalid-token") return halt(answer.message);
  if (answer?.proof !== hmac(secret, `server ${answer?.run} ${nonce}`)) throw unreachable();
  return `tl_ticket.${id}.${answer.run}.${hmac(secret, `ticket ${answer.run}`)}`;
}
