// Authenticated requests to the server, and retries.

import { ApiError, sendJson, unreachable } from "./http.js";
import { forgetTicket, ticket } from "./session.js";

const RETRY_MILLISECONDS_MAX = 5000;

/** Whether the same request may succeed in a moment. @param {unknown} error */
function isTransient(error) {
  if (!(error instanceof ApiError) || error.retryAfter) return false;
  return ["unreachable", "unavailable", "agent-not-ready"].includes(error.slug);
}

/** @typedef {{body?: unknown, signal?: AbortSignal, bearer?: string}} Options */

/** @param {string} method @param {string} path @param {Options} options */
export async function request(method, path, { body, signal, bearer } = {}) {
  const send = async () => received(sendJson(method, path, bearer ?? (await ticket()), { body, signal }), signal);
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
  if (error) throw new ApiError(error, message, retryAfter);
  forgetTicket();
  throw response.status > 500 ? unreachable() : new ApiError("other", `the server answered ${response.status}`);
}

/** @param {string} method @param {string} path @param {Options} options @returns {Promise<any>} */
export async function call(method, path, options = {}) {
  const response = await request(method, path, options);
  return response.status === 204 ? undefined : received(response.json(), options.signal);
}

/** Awaits a step of a request, and reports a network failure as `unreachable`.
 * @template T @param {Promise<T>} step @param {AbortSignal} [signal] */
export function received(step, signal) {
  return step.catch(() => {
    if (signal?.aborted) throw signal.reason;
    forgetTicket();
    throw unreachable();
  });
}

/** @param {number} milliseconds */
export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Tries until `attempt` succeeds, or fails for good. Calling `recovered` resets the backoff.
 * @template T @param {(recovered: () => void) => Promise<T>} attempt @param {(error: ApiError) => void} [onRetry] */
export async function retry(attempt, onRetry) {
  for (let failures = 0; ; failures++) {
    try {
      return await attempt(() => (failures = 0));
    } catch (error) {
      if (!isTransient(error)) throw error;
      onRetry?.(/** @type {ApiError} */ (error));
    }
    await pause(Math.min(250 * 2 ** failures, RETRY_MILLISECONDS_MAX));
  }
}
