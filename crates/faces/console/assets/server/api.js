// Authenticated requests to the server, and retries. Every request has a deadline.

import { hmac } from "./hmac.js";
import { ApiError, newKey, sendRequest, unreachable, withDeadline } from "./http.js";
import { forgetTicket, ticket } from "./session.js";

export { withDeadline };

const RETRY_MILLISECONDS_MAX = 5000;
const READ_SECONDS_MAX = 60;
/** Restoring a large workspace can take a while. */
const COMMAND_SECONDS_MAX = 120;
/** A request that carries a file has as much longer as that takes at this rate. */
const UPLOAD_BYTES_PER_SECOND_MIN = 64 << 10;

/** Whether the same request may succeed in a moment. @param {unknown} error */
function isTransient(error) {
  if (!(error instanceof ApiError) || error.retryAfter) return false;
  return ["unreachable", "unavailable", "agent-not-ready"].includes(error.slug);
}

/** `seconds` replaces the usual deadline.
 * @typedef {{body?: unknown, signal?: AbortSignal, bearer?: string, seconds?: number}} Options */

/** For an answer that is read as a stream. The deadline is for its headers.
 * @param {string} method @param {string} path @param {Options} options */
export function request(method, path, options = {}) {
  return timed(method, options, (signal) => authorized(method, path, { ...options, signal }));
}

/** For an answer in JSON. The deadline is for all of it.
 * @param {string} method @param {string} path @param {Options} options @returns {Promise<any>} */
export function call(method, path, options = {}) {
  return timed(method, options, async (signal) => {
    const response = await authorized(method, path, { ...options, signal });
    return response.status === 204 ? undefined : received(response.json(), signal);
  });
}

/** A stream of server-sent events. Each piece that arrives gives the events that it completes, which may be none. A
 * keep-alive has no name. It ends only by failing.
 * @param {string} path @param {Options} options @returns {AsyncGenerator<{name?: string, id?: string, data: any}[]>} */
export async function* readEvents(path, options) {
  const { body } = await request("GET", path, options);
  const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { value, done } = await received(reader.read(), options.signal);
    options.signal?.throwIfAborted();
    if (done) throw unreachable();
    const events = (unread + value).split("\n\n");
    unread = events.pop() ?? "";
    yield events.map((event) => {
      const lines = event.split("\n");
      const field = (/** @type {string} */ name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
      return { name: field("event: "), id: field("id: "), data: JSON.parse(field("data: ") ?? "null") };
    });
  }
}

/** @template T @param {string} method @param {Options} options @param {(signal: AbortSignal) => Promise<T>} work */
function timed(method, { body, signal, seconds }, work) {
  const isRead = method === "GET";
  const upload = body instanceof ArrayBuffer ? Math.floor(body.byteLength / UPLOAD_BYTES_PER_SECOND_MIN) : 0;
  return withDeadline(
    seconds ?? (isRead ? READ_SECONDS_MAX : COMMAND_SECONDS_MAX + upload),
    (deadline) => work(signal ? AbortSignal.any([signal, deadline]) : deadline),
    isRead ? "" : ". It may still do what was asked.",
  );
}

/** @param {string} method @param {string} path @param {Options} options */
async function authorized(method, path, { body, signal, bearer }) {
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

/** Starts or forks an agent. Until it succeeds, the same request keeps its idempotency key, also across a reload and in
 * other tabs, so a retry after a lost response makes no second agent.
 * @param {string} path @param {object} body @returns {Promise<Agent>} */
export async function createAgent(path, body) {
  const name = `unanswered:${hmac(path, JSON.stringify(body))}`;
  const idempotencyKey = localStorage.getItem(name) ?? newKey();
  localStorage.setItem(name, idempotencyKey);
  const { agent } = await call("POST", path, { body: { ...body, idempotencyKey } });
  localStorage.removeItem(name);
  return agent;
}

/** Awaits a step of a request, and reports a network failure as `unreachable`.
 * @template T @param {Promise<T>} step @param {AbortSignal} [signal] */
export function received(step, signal) {
  return step.catch(() => {
    // A deadline that has passed may mean that the server has gone.
    if (!signal?.aborted || signal.reason instanceof ApiError) forgetTicket();
    throw signal?.aborted ? signal.reason : unreachable();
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
