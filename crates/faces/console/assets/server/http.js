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

/** @param {string} method @param {string} path @param {string} bearer
 * @param {{body?: unknown, signal?: AbortSignal}} options */
export function sendJson(method, path, bearer, { body, signal }) {
  // The server refuses half of a surrogate pair.
  const text = JSON.stringify(body, (_, value) => (typeof value === "string" ? value.toWellFormed() : value));
  const headers = { authorization: `Bearer ${bearer}`, "content-type": "application/json" };
  // Under the page's own referrer policy, some browsers would send the origin as `null`.
  return fetch(path, { method, headers, body: text, signal, cache: "no-store", referrerPolicy: "same-origin" });
}

/** A random key. `crypto.randomUUID` is missing on a plain-HTTP page that is not on loopback. */
export function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
