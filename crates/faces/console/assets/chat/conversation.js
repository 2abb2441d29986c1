// All that the page knows of one agent's conversation: the server's rows, and the messages still on their way there.
// They are merged by identity and revision, so the order in which answers arrive makes no difference.

import { retry } from "../server/api.js";
import { attachmentsOf } from "../server/attachments.js";
import { Feed, parseCursor, readTail } from "../server/feed.js";
import { drop, outbox, send, unsent } from "../server/outbox.js";

/** @typedef {import("../server/outbox.js").Outgoing} Outgoing */

/** A message that is not in the conversation. It has a `row` on the server, or else is `outgoing`.
 * @typedef {object} Pending
 * @property {string} key stays the same when the server accepts it
 * @property {"sending" | "withdrawing" | "refused" | Delivery | "missed"} state
 * @property {Content} content
 * @property {Row} [row]
 * @property {Outgoing} [outgoing]
 * @property {boolean} [isResumable] it is missed, and Resume will send it
 */

export const textOf = (/** @type {Row} */ row) => row.parts[0]?.text ?? "";

export class Conversation {
  /** Set once the stream has caught up. @type {Agent | undefined} */
  agent;
  isLoaded = false;
  isConnected = true;
  /** Each with the revision as of which it is known. Those that wait or were missed are in the order sent.
   * @type {Map<string, {row: Row, revision: number}>} */
  #rows = new Map();
  /** Stand-ins for the rows that the server has accepted, until the reader has come to `sequence`.
   * @type {{row: Row, sequence: number}[]} */
  #accepted = [];
  #sequence = 0;
  /** Where the next page of earlier rows begins. @type {string | undefined} */
  #next;
  #isDue = false;
  #signal;
  #view;

  /** @param {string} id @param {AbortSignal} signal
   * @param {{render: () => void, grow: (row: Row, place: number) => void}} view `render` follows every change, except
   * that a streaming part which has more text is given to `grow` */
  constructor(id, signal, view) {
    this.id = id;
    this.#signal = signal;
    this.#view = view;
    outbox.addEventListener("change", () => this.#changed(), { signal });
    outbox.addEventListener("accepted", (event) => this.#accept(/** @type {CustomEvent} */ (event).detail), { signal });
  }

  /** Ends only by failing: when the agent is gone, or the signal aborts. */
  async follow() {
    const lost = () => {
      this.isConnected = false;
      this.#changed();
    };
    const { messages, cursor, next } = await retry(() => readTail(this.id, undefined, this.#signal), lost);
    for (const row of messages) this.#merge(row, cursor);
    this.#next = next;
    this.isLoaded = true;
    this.#reach(cursor);
    /** @type {import("../server/feed.js").Listener} */
    const listener = {
      row: (row, cursor) => {
        this.#merge(row, cursor);
        this.#reach(cursor);
      },
      status: (agent, cursor) => {
        this.agent = agent;
        this.isConnected = true;
        this.#reach(cursor);
      },
      delta: (delta) => this.#grow(delta),
      lost,
    };
    await new Feed(this.id, cursor, listener, this.#signal).follow();
  }

  get hasEarlier() {
    return this.#next !== undefined;
  }

  async loadEarlier() {
    const { messages, cursor, next } = await retry(() => readTail(this.id, this.#next, this.#signal));
    const older = messages.filter(({ id }) => !this.#rows.has(id));
    const { revision } = parseCursor(cursor);
    this.#rows = new Map([...older.map((row) => /** @type {const} */ ([row.id, { row, revision }])), ...this.#rows]);
    this.#next = next;
    this.#changed();
  }

  /** @param {Content} content @param {Delivery} delivery @param {string} [replaces] a missed message's id */
  send(content, delivery, replaces) {
    send(this.id, content, delivery, { replaces, followsTask: this.agent?.status === "starting" || undefined });
  }

  /** @param {string} id */
  row(id) {
    return this.#rows.get(id)?.row;
  }

  /** The rows that are in the conversation, as the model saw them. */
  placed() {
    const rows = this.#known().filter(({ metadata }) => metadata.position !== undefined);
    return rows.sort((a, b) => (a.metadata.position ?? 0) - (b.metadata.position ?? 0));
  }

  /** The other messages: in the order in which the agent will hear them, and then the missed ones.
   * @returns {Pending[]} */
  pending() {
    const outgoing = unsent(this.id);
    const rows = [...this.#known(), ...this.#accepted.map(({ row }) => row)];
    const missed = rows.filter(({ metadata }) => metadata.fate === "missed");
    const resumable = new Set(missed.slice(Math.max(0, missed.length - (this.agent?.resumable ?? 0))));
    const isOutgoing = (/** @type {Row} */ { id, metadata }) =>
      outgoing.some(({ message, replaces }) => replaces === id || message.clientKey === metadata.clientKey);
    const waiting = rows.filter(({ metadata }) => metadata.delivery);
    // No steer overtakes the task.
    const task = this.agent?.status === "starting" ? waiting.splice(0, 1) : [];
    const shown = (/** @type {Row[]} */ rows) =>
      rows.filter((row) => !isOutgoing(row)).map((row) => ({ ...pendingRow(row), isResumable: resumable.has(row) }));
    const sentAs = (/** @type {Delivery} */ delivery) => [
      ...shown(waiting.filter(({ metadata }) => metadata.delivery === delivery)),
      ...outgoing.filter(({ message }) => message.delivery === delivery).map(pendingOutgoing),
    ];
    return [...shown(task), ...sentAs("steer"), ...sentAs("queue"), ...shown(missed)];
  }

  #known() {
    return Array.from(this.#rows.values(), ({ row }) => row);
  }

  /** @param {Row} row @param {string} cursor */
  #merge(row, cursor) {
    const { revision } = parseCursor(cursor);
    if (revision >= (this.#rows.get(row.id)?.revision ?? 0)) this.#rows.set(row.id, { row, revision });
  }

  /** @param {string} cursor */
  #reach(cursor) {
    this.#sequence = parseCursor(cursor).sequence;
    this.#changed();
  }

  /** @param {import("../server/outbox.js").Accepted} accepted */
  #accept({ outgoing: { agent, message, attachments = [] }, messageId, cursor }) {
    if (agent !== this.id) return;
    const { text, delivery, clientKey } = message;
    const parts = [{ type: "text", text }, ...attachments.map((it) => ({ ...it, type: "file" }))];
    /** @type {Row} */
    const row = { id: messageId, role: "user", metadata: { delivery, clientKey }, parts };
    this.#accepted.push({ row, sequence: parseCursor(cursor).sequence });
    this.#changed();
  }

  /** @param {import("../server/feed.js").Delta} delta */
  #grow({ rowId, part: place, offset, text }) {
    const row = this.row(rowId);
    const part = row?.parts[place];
    if (!row || part?.text === undefined || part.text.length < offset) return false;
    row.parts[place] = { ...part, text: part.text.slice(0, offset) + text };
    if (!this.#isDue) this.#view.grow(row, place);
    return true;
  }

  /** Changes that come together, such as all that a stop causes, are rendered once. */
  #changed() {
    if (this.#isDue) return;
    this.#isDue = true;
    queueMicrotask(() => {
      this.#dropStandIns();
      this.#isDue = false;
      if (!this.#signal.aborted) this.#view.render();
    });
  }

  /** A message whose row has come needs no stand-in, nor an answer to its request. A row that is missing though the
   * reader has passed it was settled long ago, and is on an earlier page. */
  #dropStandIns() {
    this.#accepted = this.#accepted.filter(({ row, sequence }) => sequence > this.#sequence && !this.#rows.has(row.id));
    for (const outgoing of unsent(this.id).filter(({ isWithdrawn }) => !isWithdrawn)) {
      if (this.#known().some(({ metadata }) => metadata.clientKey === outgoing.message.clientKey)) drop(outgoing);
    }
  }
}

/** @param {Row} row @returns {Pending} */
function pendingRow(row) {
  const { clientKey = row.id, delivery } = row.metadata;
  const content = { text: textOf(row), attachments: attachmentsOf(row) };
  return { key: clientKey, state: delivery ?? "missed", content, row };
}

/** @param {Outgoing} outgoing @returns {Pending} */
function pendingOutgoing(outgoing) {
  const { message, attachments = [], refusal, isWithdrawn } = outgoing;
  const state = isWithdrawn ? "withdrawing" : refusal ? "refused" : "sending";
  return { key: message.clientKey, state, content: { text: message.text, attachments }, outgoing };
}
