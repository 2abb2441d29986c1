// Moves files to and from a sandbox. Each transfer has its own connection, so it does not end with a pane.

import { received, request, retry } from "./api.js";
import { ApiError } from "./http.js";
import { Sandbox } from "./provider.js";
import { readRaw } from "./raw-files.js";

/** @typedef {{signal: AbortSignal, onProgress: (bytes: number) => void}} Progress */

/** @template T @param {string} id @param {AbortSignal} signal @param {(sandbox: Sandbox) => Promise<T>} work */
function attached(id, signal, work) {
  const done = new AbortController();
  return work(new Sandbox(id, AbortSignal.any([signal, done.signal]))).finally(() => done.abort());
}

/** Whether a write to the path would replace something. Waits for a sandbox that is starting.
 * @param {string} id @param {string[]} path @param {AbortSignal} signal */
export async function isTaken(id, path, signal) {
  const ask = async () => {
    signal.throwIfAborted();
    const query = new URLSearchParams({ path: `/${path.join("/")}` });
    await (await request("GET", `api/agents/${id}/files?${query}`, { signal })).body?.cancel();
  };
  try {
    await retry(ask);
    return true;
  } catch (error) {
    // What is there but cannot be read, such as a folder, is an invalid request.
    if (error instanceof ApiError && ["not-found", "invalid-request"].includes(error.slug)) {
      return error.slug !== "not-found";
    }
    throw error;
  }
}

/** @param {string} id @param {string[]} path @param {Blob} content @param {Progress} progress */
export function uploadFile(id, path, content, { signal, onProgress }) {
  return attached(id, signal, (sandbox) => sandbox.write(path, content, onProgress));
}

/** @param {string} id @param {string[]} path @param {Progress} progress */
export function downloadFile(id, path, { signal, onProgress }) {
  if (!path.join("/").isWellFormed()) return readRaw(id, path, signal, { onProgress });
  return attached(id, signal, (sandbox) => sandbox.read(path, { onProgress }));
}

/** @param {string} path of the API @param {Progress} progress */
export async function downloadAnswer(path, { signal, onProgress }) {
  const { body } = await request("GET", path, { signal });
  let bytes = 0;
  const counter = new TransformStream({
    transform(piece, next) {
      onProgress((bytes += piece.length));
      next.enqueue(piece);
    },
  });
  return received(new Response(body?.pipeThrough(counter)).blob(), signal);
}
