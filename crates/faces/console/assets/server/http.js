// One HTTP request, and its errors. Paths are relative, so that a reverse proxy may serve the console under any prefix.

export class ApiError extends Error {
  /** @param {string} slug the API's, or `unreachable` @param {string} message
   * @param {number} [retryAfter] for how many seconds the same request will be refused */
  constructor(slug, message, retryAfter) {
    super(message);
    this.slug = slug;
    this.retryAfter = retryAfter;
  }
}

export function unreachable() {
  return new ApiError("unreachable", "the server cannot be reached");
}

/** Runs `work` with a signal that aborts after `seconds`, unless the work has ended by then. The error counts as
 * `unreachable`, so what is safe to retry is retried.
 * @template T @param {number} seconds @param {(signal: AbortSignal) => Promise<T>} work
 * @param {string} advice ends the message of a timeout */
export async function withDeadline(seconds, work, advice = "") {
  const deadline = new AbortController();
  const expire = () => deadline.abort(new ApiError("unreachable", `the server has not answered in ${seconds} s${advice}`));
  const timer = setTimeout(expire, seconds * 1000);
  try {
    return await work(deadline.signal);
  } finally {
    clearTimeout(timer);
  }
}

/** A body goes as JSON, unless it is an `ArrayBuffer`.
 * @param {string} method @param {string} path @param {string} bearer
 * @param {{body?: unknown, signal?: AbortSignal}} options */
export function sendRequest(method, path, bearer, { body, signal }) {
  const isBytes = body instanceof ArrayBuffer;
  // The server refuses half of a surrogate pair.
  const sent = isBytes ? body : JSON.stringify(body, (_, it) => (typeof it === "string" ? it.toWellFormed() : it));
  const type = isBytes ? "application/octet-stream" : "application/json";
  const headers = { authorization: `Bearer ${bearer}`, "content-type": type };
  // Under the page's own referrer policy, some browsers would send the origin as `null`.
  return fetch(path, { method, headers, body: sent, signal, cache: "no-store", referrerPolicy: "same-origin" });
}

/** A random key. `crypto.randomUUID` is missing on a plain-HTTP page that is not on loopback. */
export function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
