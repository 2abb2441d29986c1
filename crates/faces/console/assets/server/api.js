// Requests to the server. Paths are relative, so that a reverse proxy may put it under any.

import { forgetTicket, ticket } from "./session.js";

const RETRY_MILLISECONDS_MAX = 5000;

export class Refusal extends Error {
  /** @param {string} slug the API's, or `unreachable` @param {string} message
   * @param {number} [retryAfter] for how many seconds the same request will be refused */
  constructor(slug, message, retryAfter) {
    super(message);
    this.slug = slug;
    this.retryAfter = retryAfter;
  }
}

export function unreachable() {
  return new Refusal("unreachable", "the server cannot be reached");
}

/** Whether the same request may succeed in a moment. @param {unknown} error */
function passes(error) {
  if (!(error instanceof Refusal) || error.retryAfter) return false;
  return ["unreachable", "unavailable", "agent-not-ready"].includes(error.slug);
}

/** @typedef {{body?: unknown, signal?: AbortSignal, bearer?: string}} Options */

/** @param {string} method @param {string} path @param {Options} options */
export async function request(method, path, { body, signal, bearer } = {}) {
  // The server refuses half of a surrogate pair.
  const text = JSON.stringify(body, (_, value) => (typeof value === "string" ? value.toWellFormed() : value));
  const send = async () => {
    const headers = { authorization: `Bearer ${bearer ?? (await ticket())}`, "content-type": "application/json" };
    // Under the page's own policy, some browsers would send the origin as `null`.
    const sent = fetch(path, { method, headers, body: text, signal, cache: "no-store", referrerPolicy: "same-origin" });
    return arrived(sent, signal);
  };
  let response = await send();
  // The server has restarted, or the session has ended. Getting a new ticket tells which.
  if (response.status === 401 && bearer === undefined) {
    forgetTicket();
    response = await send();
    if (response.status === 401) throw unreachable();
  }
  if (response.ok) return response;
  // A reverse proxy answers in its own way for a server that is restarting.
  const { error, message, retryAfter } = await response.json().catch(() => ({}));
  if (error) throw new Refusal(error, message, retryAfter);
  forgetTicket();
  throw response.status > 500 ? unreachable() : new Refusal("other", `the server answered ${response.status}`);
}

/** @param {string} method @param {string} path @param {Options} options @returns {Promise<any>} */
export async function call(method, path, options = {}) {
  const response = await request(method, path, options);
  return response.status === 204 ? undefined : arrived(response.json(), options.signal);
}

/** @template T @param {Promise<T>} coming @param {AbortSignal} [signal] */
export function arrived(coming, signal) {
  return coming.catch(() => {
    if (signal?.aborted) throw signal.reason;
    forgetTicket();
    throw unreachable();
  });
}

/** @param {number} milliseconds */
export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Tries until `attempt` succeeds, or fails in a way that will not pass.
 * @template T @param {(recovered: () => void) => Promise<T>} attempt @param {(error: Refusal) => void} [onRetry] */
export async function persist(attempt, onRetry) {
  for (let failures = 0; ; failures++) {
    try {
      return await attempt(() => (failures = 0));
    } catch (error) {
      if (!passes(error)) throw error;
      onRetry?.(/** @type {Refusal} */ (error));
    }
    await pause(Math.min(250 * 2 ** failures, RETRY_MILLISECONDS_MAX));
  }
}

/** `crypto.randomUUID` is missing on a plain-HTTP page that is not on loopback. */
export function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
