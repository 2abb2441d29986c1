// One agent's rows: opened at their end, followed live, and read backwards on demand.

import { call, received, request, retry } from "./api.js";
import { unreachable } from "./http.js";

/** The server sends a keep-alive every 15 s. */
const SILENCE_MILLISECONDS_MAX = 45_000;

/**
 * @typedef {object} Listener
 * @property {(row: Row) => void} row a row is new or changed
 * @property {(row: Row, place: number) => void} delta a part has more text
 * @property {(agent: Agent) => void} status
 * @property {(connected: boolean) => void} connection
 */

export class Feed {
  /** @type {Map<string, Row>} */
  rows = new Map();
  /** Set while there are earlier rows to read. @type {string | undefined} */
  next;
  /** Rows made here from the response to a send, until the server's own arrive. @type {WeakSet<Row>} */
  #placeholders = new WeakSet();
  #cursor = "";
  #path;
  #signal;

  /** @param {string} id @param {AbortSignal} signal */
  constructor(id, signal) {
    this.#path = `api/agents/${id}`;
    this.#signal = signal;
  }

  /** The last rows, and at each further call those before them. */
  async earlier() {
    const path = `${this.#path}/tail${this.next ? `?before=${this.next}` : ""}`;
    /** @type {{messages: Row[], cursor: string, next?: string}} */
    const { messages, cursor, next } = await retry(() => call("GET", path, { signal: this.#signal }));
    this.#cursor ||= cursor;
    this.next = next;
    // A row from the stream is newer than this page, so only placeholders are replaced.
    return messages.filter((row) => {
      const known = this.rows.get(row.id);
      return (!known || this.#placeholders.has(known)) && this.rows.set(row.id, row);
    });
  }

  /** Returns false, and does nothing, if the row is known already. @param {Row} row */
  addPlaceholder(row) {
    this.#placeholders.add(row);
    return !this.rows.has(row.id) && !!this.rows.set(row.id, row);
  }

  /** Ends only by failing: when the agent is gone, or the signal aborts. @param {Listener} listener */
  async follow(listener) {
    for (;;) {
      await retry(
        (recovered) => this.#listen(listener, recovered),
        () => listener.connection(false),
      );
    }
  }

  /** Returns when the stream is to be opened again at once. @param {Listener} listener @param {() => void} recovered */
  async #listen(listener, recovered) {
    // A browser allows six connections to a server, so tabs that are out of sight hold none.
    while (document.hidden) await new Promise((seen) => addEventListener("visibilitychange", seen, { once: true }));
    const stream = new AbortController();
    const signal = AbortSignal.any([this.#signal, stream.signal]);
    addEventListener("visibilitychange", () => stream.abort(), { signal });
    const watch = () => setTimeout(() => stream.abort(unreachable()), SILENCE_MILLISECONDS_MAX);
    let silence = watch();
    try {
      const { body } = await request("GET", `${this.#path}/events?after=${this.#cursor}`, { signal });
      const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
      for (let unread = ""; ;) {
        const { value, done } = await received(reader.read(), signal);
        if (done) throw unreachable();
        clearTimeout(silence);
        silence = watch();
        const events = (unread + value).split("\n\n");
        unread = events.pop() ?? "";
        if (!events.every((event) => this.#apply(event, listener, recovered))) return;
      }
    } catch (error) {
      if (this.#signal.aborted || !(error instanceof DOMException)) throw error;
    } finally {
      clearTimeout(silence);
      stream.abort();
    }
  }

  /** Returns false for a delta that does not fit its row. The caller reconnects, and then gets the whole row.
   * @param {string} text @param {Listener} listener @param {() => void} recovered */
  #apply(text, listener, recovered) {
    const lines = text.split("\n");
    const field = (/** @type {string} */ name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
    const event = field("event: ");
    const data = JSON.parse(field("data: ") ?? "null");
    this.#cursor = field("id: ") ?? this.#cursor;
    if (event === "row") {
      this.rows.set(data.id, data);
      listener.row(data);
    } else if (event === "status") {
      recovered();
      listener.connection(true);
      listener.status(data);
    } else if (event === "delta") {
      const row = this.rows.get(data.rowId);
      const part = row?.parts[data.part];
      if (!row || part?.text === undefined || part.text.length < data.offset) return false;
      part.text = part.text.slice(0, data.offset) + data.text;
      listener.delta(row, data.part);
    }
    return true;
  }
}
