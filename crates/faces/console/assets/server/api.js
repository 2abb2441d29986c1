// Authenticated requests to the server, and retries.

import { ApiError, newKey, sendRequest, unreachable } from "./http.js";
import { forgetTicket, ticket } from "./session.js";

const RETRY_MILLISECONDS_MAX = 5000;
/** Restoring a large workspace can take a while. */
const COMMAND_SECONDS_MAX = 120;

/** Whether the same request may succeed in a moment. @param {unknown} error */
function isTransient(error) {
  if (!(error instanceof ApiError) || error.retryAfter) return false;
  return ["unreachable", "unavailable", "agent-not-ready"].includes(error.slug);
}

/** @typedef {{body?: unknown, signal?: AbortSignal, bearer?: string}} Options */

/** @param {string} method @param {string} path @param {Options} options */
export async function request(method, path, { body, signal, bearer } = {}) {
  const send = async () => received(sendRequest(method, path, bearer ?? (await ticket()), { body, signal }), signal);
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

/** A request whose outcome the user is waiting for, so it has a deadline. Leaving the page does not abort it.
 * @param {string} method @param {string} path @param {object} [body] */
export function command(method, path, body) {
  const send = (/** @type {AbortSignal} */ signal) => call(method, path, { body, signal });
  return withDeadline(COMMAND_SECONDS_MAX, send, ". It may still do what was asked.");
}

/** @template T @param {number} seconds @param {(signal: AbortSignal) => Promise<T>} work
 * @param {string} advice ends the message of a timeout */
export function withDeadline(seconds, work, advice = "") {
  return work(AbortSignal.timeout(seconds * 1000)).catch((error) => {
    if (error.name !== "TimeoutError") throw error;
    throw new Error(`the server has not answered in ${seconds} s${advice}`);
  });
}

/** Starts or forks an agent. Until it succeeds, the same request keeps its idempotency key, also across a reload, so a
 * retry after a lost response makes no second agent.
 * @param {string} path @param {object} body @returns {Promise<Agent>} */
export async function createAgent(path, body) {
  const name = `unanswered:${path}`;
  const json = JSON.stringify(body);
  const last = JSON.parse(sessionStorage.getItem(name) ?? "{}");
  const idempotencyKey = last.json === json ? last.idempotencyKey : newKey();
  sessionStorage.setItem(name, JSON.stringify({ json, idempotencyKey }));
  const { agent } = await command("POST", path, { ...body, idempotencyKey });
  sessionStorage.removeItem(name);
  return agent;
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

/** Returns a function that asks for `read` to run. Runs never overlap, and calls during one lead to one more.
 * @param {() => Promise<unknown>} read must not reject @param {number} gapMilliseconds @param {AbortSignal} signal */
export function coalesce(read, gapMilliseconds, signal) {
  let wanted = false;
  let running = false;
  const run = async () => {
    for (; wanted && !signal.aborted; await pause(gapMilliseconds)) {
      wanted = false;
      await read();
    }
    running = false;
  };
  return () => {
    wanted = true;
    if (!running) queueMicrotask(run);
    running = true;
  };
}
