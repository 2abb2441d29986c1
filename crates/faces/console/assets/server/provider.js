// Attaches to an agent's sandbox by the channel protocol, for its filetree, read and write channels.

import { pause } from "./api.js";
import { ApiError, unreachable } from "./http.js";
import { forgetTicket, ticket } from "./session.js";

const FRAME = { authorization: 0, request: 1, response: 2, finish: 3, open: 4, answer: 5, close: 6 };
const TAG = { attach: 128, filetree: 1, read: 2, write: 3, ok: 0, error: 1 };
const HEADER_BYTES = 9;
const PIECE_BYTES = 1 << 20;

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */
/** What comes past `bytesMax` is thrown away.
 * @typedef {{bytesMax?: number, onProgress?: (bytes: number) => void}} ReadOptions */
/** @typedef {{onData: (bytes: Bytes) => void, resolve: (_?: void) => void, reject: (error: Error) => void,
 *   onReady?: (channel: number) => void}} Channel */

const json = (/** @type {unknown} */ value) => new TextEncoder().encode(JSON.stringify(value));

/** @param {Bytes} bytes */
function refusal(bytes) {
  const { kind, error } = JSON.parse(new TextDecoder().decode(bytes));
  return new ApiError(kind, error);
}

export class Sandbox {
  #socket;
  /** By their numbers. @type {Map<number, Channel>} */
  #channels = new Map();
  #opened = 0;
  /** @type {Error | undefined} */
  #ended;
  #connected;

  /** Wakes the sandbox, and holds on to it until the signal. @param {string} id @param {AbortSignal} signal */
  constructor(id, signal) {
    signal.throwIfAborted();
    this.#socket = new WebSocket(new URL("provider", location.href).href.replace(/^http/, "ws"));
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onmessage = ({ data }) => this.#receive(data);
    this.#connected = new Promise((resolve) => {
      this.#socket.onclose = () => {
        if (!this.#ended) forgetTicket();
        resolve(this.#end(unreachable()));
      };
      const attach = (/** @type {string} */ token) => {
        this.#send(FRAME.authorization, 0, TAG.ok, new TextEncoder().encode(token));
        this.#send(FRAME.request, 0, TAG.attach, json({ id }));
      };
      this.#socket.onopen = () => resolve(ticket().then(attach, (error) => this.#end(error)));
    });
    signal.addEventListener("abort", () => this.#end(signal.reason));
  }

  /** Ends only by failing, with the slug `parked` when the sandbox has gone. @param {(event: Bytes) => void} onEvent */
  async watch(onEvent) {
    await this.#open(TAG.filetree, () => undefined, onEvent).catch((error) => {
      // When the sandbox ends, the channel fails just before the scope finishes. That is reported as `parked` below.
      if (error.slug !== "sandbox") this.#end(error);
    });
    this.#end(new ApiError("parked", "the sandbox has gone"));
    throw this.#ended;
  }

  /** @param {string[]} path @param {ReadOptions} options */
  async read(path, { bytesMax = Infinity, onProgress } = {}) {
    /** @type {Blob[]} */
    const pieces = [];
    let bytes = 0;
    // As blobs, the pieces may be kept on disk.
    const keep = (/** @type {Bytes} */ piece) => {
      if (bytes <= bytesMax) pieces.push(new Blob([piece]));
      bytes += piece.length;
      onProgress?.(bytes);
    };
    await this.#open(TAG.read, () => ({ path }), keep);
    return new Blob(pieces);
  }

  /** @param {string[]} path @param {Blob} content @param {(bytes: number) => void} onProgress */
  write(path, content, onProgress) {
    const upload = async (/** @type {number} */ channel) => {
      try {
        for (let sent = 0; sent < content.size && !this.#ended; sent += PIECE_BYTES) {
          const piece = await content.slice(sent, sent + PIECE_BYTES).arrayBuffer();
          this.#send(FRAME.answer, channel, TAG.ok, new Uint8Array(piece));
          // A WebSocket has no event for room in its buffer.
          while (this.#socket.bufferedAmount > PIECE_BYTES && !this.#ended) await pause(10);
          onProgress(sent + piece.byteLength);
        }
      } catch {
        this.#send(FRAME.answer, channel, TAG.error, json({ kind: "read", error: "the browser could not read it" }));
      }
      this.#send(FRAME.close, channel);
    };
    return this.#open(
      TAG.write,
      (number) => ({ write_id: number, path }),
      () => {},
      upload,
    );
  }

  /** @param {number} tag @param {(number: number) => unknown} body @param {Channel["onData"]} onData
   * @param {Channel["onReady"]} [onReady] @returns {Promise<void>} */
  async #open(tag, body, onData, onReady) {
    await this.#connected;
    if (this.#ended) throw this.#ended;
    const number = ++this.#opened;
    this.#send(FRAME.open, number, tag, json(body(number)));
    return new Promise((resolve, reject) => this.#channels.set(number, { onData, onReady, resolve, reject }));
  }

  /** The one scope is number 0. @param {number} type @param {number} channel @param {number} [tag] */
  #send(type, channel, tag, body = new Uint8Array()) {
    const frame = new Uint8Array(tag === undefined ? HEADER_BYTES : HEADER_BYTES + 1 + body.length);
    frame[0] = type;
    new DataView(frame.buffer).setUint32(5, channel);
    if (tag !== undefined) {
      frame[HEADER_BYTES] = tag;
      frame.set(body, HEADER_BYTES + 1);
    }
    if (!this.#ended) this.#socket.send(frame);
  }

  /** @param {ArrayBuffer} frame */
  #receive(frame) {
    const view = new DataView(frame);
    const bytes = new Uint8Array(frame);
    const type = bytes[0];
    const number = view.getUint32(5);
    const tag = bytes[HEADER_BYTES];
    const body = bytes.subarray(HEADER_BYTES + 1);
    const channel = this.#channels.get(number);
    if (type === FRAME.response && tag === TAG.error) this.#end(refusal(body));
    else if (type === FRAME.finish) this.#end(new ApiError("parked", "the sandbox has gone"));
    else if (type === FRAME.open && tag === TAG.write) {
      this.#channels.get(view.getUint32(HEADER_BYTES + 1))?.onReady?.(number);
    } else if (type === FRAME.answer && tag === TAG.ok) channel?.onData(body);
    else if (type === FRAME.answer) channel?.reject(refusal(body));
    else if (type === FRAME.close) {
      channel?.resolve();
      this.#channels.delete(number);
    }
  }

  /** @param {Error} error */
  #end(error) {
    this.#ended ??= error;
    this.#socket.close();
    for (const { reject } of this.#channels.values()) reject(this.#ended);
  }
}
