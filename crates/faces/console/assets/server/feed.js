// One agent's rows: opened at their end, followed live, and read backwards on demand.

import { arrived, call, persist, request, unreachable } from "./api.js";

/** The server says something every 15 s. */
const SILENCE_MILLISECONDS_MAX = 45_000;

/**
 * @typedef {object} Listener
 * @property {(row: Row) => void} row a row is new or changed
 * @property {(row: Row, place: number) => void} grown a part has more text
 * @property {(agent: Agent) => void} status
 * @property {(connected: boolean) => void} link
 */

export class Feed {
  /** @type {Map<string, Row>} */
  rows = new Map();
  /** Set while there are earlier rows to read. @type {string | undefined} */
  next;
  /** Rows that the page has made up from the answer to a send. @type {WeakSet<Row>} */
  #standIns = new WeakSet();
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
    const { messages, cursor, next } = await persist(() => call("GET", path, { signal: this.#signal }));
    this.#cursor ||= cursor;
    this.next = next;
    // What the stream has brought is newer, but a stand-in is only a guess.
    return messages.filter((row) => {
      const known = this.rows.get(row.id);
      return (!known || this.#standIns.has(known)) && this.rows.set(row.id, row);
    });
  }

  /** Takes a stand-in for a row, unless the row is known. @param {Row} row */
  adopt(row) {
    this.#standIns.add(row);
    return !this.rows.has(row.id) && !!this.rows.set(row.id, row);
  }

  /** Ends only by failing: when the agent is gone, or the signal is given. @param {Listener} listener */
  async follow(listener) {
    for (;;) {
      await persist(
        (recovered) => this.#listen(listener, recovered),
        () => listener.link(false),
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
        const { value, done } = await arrived(reader.read(), signal);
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

  /** False for a delta that does not fit what is held. A new stream begins with whole rows, which mends that.
   * @param {string} text @param {Listener} listener @param {() => void} recovered */
  #apply(text, listener, recovered) {
    const lines = text.split("\n");
    const field = (/** @type {string} */ name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
    const [event, data] = [field("event: "), JSON.parse(field("data: ") ?? "null")];
    this.#cursor = field("id: ") ?? this.#cursor;
    if (event === "row") {
      this.rows.set(data.id, data);
      listener.row(data);
    } else if (event === "status") {
      recovered();
      listener.link(true);
      listener.status(data);
    } else if (event === "delta") {
      const row = this.rows.get(data.rowId);
      const part = row?.parts[data.part];
      if (!row || part?.text === undefined || part.text.length < data.offset) return false;
      part.text = part.text.slice(0, data.offset) + data.text;
      listener.grown(row, data.part);
    }
    return true;
  }
}
