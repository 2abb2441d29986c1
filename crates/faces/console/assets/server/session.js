// This browser's session. Its secret is never sent. The server shows that it knows the secret, and the page then signs a
// ticket that is good for that run of the server alone.

import { Refusal, call, newKey, unreachable } from "./api.js";
import { hmac } from "./hmac.js";

export const SESSION_KEY = "session";

const ANSWER_MILLISECONDS_MAX = 20_000;

/** @type {Promise<string> | undefined} */
let current;

export function hasSession() {
  return localStorage.getItem(SESSION_KEY) !== null;
}

/** @param {{code?: string, token?: string}} proof a link's code, or an account's token */
export async function signIn({ code, token = "" }) {
  const session = await call("POST", "console/sign-in", { body: { code }, bearer: token });
  localStorage.setItem(SESSION_KEY, JSON.stringify(session));
}

/** If the server is away, the session is only forgotten. */
export async function signOut() {
  // The request never settles if the session has ended already.
  addEventListener("signed-out", () => localStorage.removeItem(SESSION_KEY), { once: true });
  await call("POST", "console/sign-out", { signal: AbortSignal.timeout(ANSWER_MILLISECONDS_MAX) }).catch(() => {});
  leave();
}

/** Tells the page to ask for a sign-in. It is not reloaded, as another program may have the port by now.
 * @param {string} [reason] */
export function leave(reason) {
  dispatchEvent(new CustomEvent("signed-out", { detail: reason }));
}

/** Never settles once the page is signed out, which halts all that wanted the server. */
export function ticket() {
  return (current ??= resume().catch((error) => {
    forgetTicket();
    throw error;
  }));
}

/** After anything that may mean that the server has gone. Nothing more is sent until it has proved itself again. */
export function forgetTicket() {
  current = undefined;
}

/** @param {string} [reason] @returns {Promise<never>} */
function halt(reason) {
  leave(reason);
  return new Promise(() => {});
}

async function resume() {
  if (!hasSession()) return halt();
  const { id, secret } = JSON.parse(localStorage.getItem(SESSION_KEY) ?? "");
  const nonce = newKey();
  const options = { body: { id, nonce }, bearer: "", signal: AbortSignal.timeout(ANSWER_MILLISECONDS_MAX) };
  const answer = await call("POST", "console/resume", options).catch((error) => {
    // The session is kept, as nothing shows that this refusal is the server's.
    if (error instanceof Refusal && error.slug === "invalid-token") return halt(error.message);
  });
  if (answer?.proof !== hmac(secret, `server ${answer?.run} ${nonce}`)) throw unreachable();
  return `tl_ticket.${id}.${answer.run}.${hmac(secret, `ticket ${answer.run}`)}`;
}
