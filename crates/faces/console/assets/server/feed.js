// Reads one agent's transcript: backwards from its end, and live from there on.

import { call, readEvents, retry } from "./api.js";
import { unreachable } from "./http.js";

/** The server sends a keep-alive every 15 s. */
const SILENCE_MILLISECONDS_MAX = 45_000;

/** @typedef {{rowId: string, part: number, offset: number, text: string}} Delta */

/**
 * @typedef {object} Listener
 * @property {(row: Row, cursor: string) => void} row a row is new or changed
 * @property {(delta: Delta) => boolean} delta a part has more text. Returns false if that does not fit the row
 * @property {(agent: Agent, cursor: string) => void} status the stream has caught up, or the agent has changed
 * @property {() => void} lost the server cannot be reached, and is being tried again
 */

/** A reader at this cursor has every row up to `sequence`, as it stood at `revision`. @param {string} cursor */
export function parseCursor(cursor) {
  const [sequence, revision] = cursor.split(":").map(Number);
  return { sequence, revision };
}

/** The last rows and those that wait or were missed, or the rows before another page.
 * @param {string} id @param {string | undefined} before that page's `next` @param {AbortSignal} signal
 * @returns {Promise<{messages: Row[], cursor: string, next?: string}>} */
export function readTail(id, before, signal) {
  return call("GET", `api/agents/${id}/tail${before ? `?before=${before}` : ""}`, { signal });
}

export class Feed {
  #id;
  #cursor;
  #listener;
  #signal;

  /** @param {string} id @param {string} cursor @param {Listener} listener @param {AbortSignal} signal */
  constructor(id, cursor, listener, signal) {
    this.#id = id;
    this.#cursor = cursor;
    this.#listener = listener;
    this.#signal = signal;
  }

  /** Ends only by failing: when the agent is gone, or the signal aborts. */
  async follow() {
    for (;;) await retry((recovered) => this.#listen(recovered), this.#listener.lost);
  }

  /** Returns when the stream is to be opened again at once. @param {() => void} recovered */
  async #listen(recovered) {
    // A browser allows six connections to a server, so tabs that are out of sight hold none.
    while (document.hidden) await new Promise((seen) => addEventListener("visibilitychange", seen, { once: true }));
    const stream = new AbortController();
    const signal = AbortSignal.any([this.#signal, stream.signal]);
    addEventListener("visibilitychange", () => stream.abort(), { signal });
    const watch = () => setTimeout(() => stream.abort(unreachable()), SILENCE_MILLISECONDS_MAX);
    let silence = watch();
    try {
      for await (const events of readEvents(`api/agents/${this.#id}/events?after=${this.#cursor}`, { signal })) {
        clearTimeout(silence);
        silence = watch();
        if (!events.every((event) => this.#apply(event, recovered))) return;
      }
    } catch (error) {
      if (this.#signal.aborted || !(error instanceof DOMException)) throw error;
    } finally {
      clearTimeout(silence);
      stream.abort();
    }
  }

  /** Returns false for a delta that does not fit its row. The caller reconnects, and then gets the whole row.
   * @param {{name?: string, id?: string, data: any}} event @param {() => void} recovered */
  #apply({ name, id, data }, recovered) {
    this.#cursor = id ?? this.#cursor;
    if (name === "row") this.#listener.row(data, this.#cursor);
    if (name === "status") {
      recovered();
      this.#listener.status(data, this.#cursor);
    }
    return name !== "delta" || this.#listener.delta(data);
  }
}
