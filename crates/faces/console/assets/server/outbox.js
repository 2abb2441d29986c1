// Messages on their way to the server. Each is stored before it is sent, and is tried under one key until it is
// answered, so neither a reload nor a lost connection loses or doubles it. All tabs work from the same stored list.

import { toast } from "../ui/dom.js";
import { call, retry } from "./api.js";
import { idsOf } from "./attachments.js";
import { readTail } from "./feed.js";
import { ApiError, newKey } from "./http.js";

/**
 * @typedef {object} Outgoing
 * @property {string} agent
 * @property {{text: string, delivery: Delivery, clientKey: string, followsTask?: boolean}} message
 * @property {Attachment[]} [attachments] they have been uploaded already
 * @property {string} [replaces] a missed message, which is withdrawn first
 * @property {number} written
 * @property {string} [refusal] why the server refused it for good
 * @property {boolean} [isWithdrawn] it stays until it is known not to wait on the server either
 */

/** @typedef {{outgoing: Outgoing, messageId: string, cursor: string}} Accepted */

const PREFIX = "outbox:";
/** Shorter than a command's, because trying again is safe. */
const SEND_SECONDS_MAX = 30;
const EXCERPT_UNITS_MAX = 40;

/** What is stored, in the order written. @type {Outgoing[]} */
let pending = [];
/** By agent: the message that this tab is working on, and why that is being tried again.
 * @type {Map<string, {outgoing: Outgoing, cancel: AbortController, delay?: string}>} */
const flights = new Map();

/** Emits `change`; `written`, with the agent's id, when this tab has a new message; and `accepted`, with an `Accepted`. */
export const outbox = new EventTarget();

/** Resends the messages that were unsent when the page was last closed, and follows those of other tabs. */
export function resumeSending() {
  addEventListener("storage", ({ key }) => key?.startsWith(PREFIX) && refresh());
  refresh();
}

/** @param {string} agent */
export function unsent(agent) {
  return pending.filter((outgoing) => outgoing.agent === agent);
}

/** Why it is being tried again, if it is. @param {Outgoing} outgoing */
export function delayOf(outgoing) {
  const flight = flights.get(outgoing.agent);
  return flight && isSame(flight.outgoing, outgoing) ? flight.delay : undefined;
}

/** @param {string} agent @param {Content} content @param {Delivery} delivery
 * @param {{replaces?: string, followsTask?: boolean}} options the id of a missed message that this one sends again, and
 * whether the agent is starting */
export function send(agent, { text, attachments }, delivery, { replaces, followsTask } = {}) {
  // Two tabs that send the same missed message again send it once.
  const clientKey = replaces ? `again-${replaces}` : newKey();
  const written = Math.max(Date.now(), (pending.at(-1)?.written ?? 0) + 1);
  store({ agent, message: { text, delivery, clientKey, followsTask }, attachments, replaces, written });
  outbox.dispatchEvent(new CustomEvent("written", { detail: agent }));
}

/** @param {Outgoing} outgoing */
export function withdraw(outgoing) {
  if (outgoing.refusal) drop(outgoing);
  else store({ ...outgoing, isWithdrawn: true });
}

/** Forgets a message that needs no more work. @param {Outgoing} outgoing */
export function drop(outgoing) {
  if (isCurrent(outgoing)) localStorage.removeItem(keyOf(outgoing));
  refresh();
}

const keyOf = (/** @type {Outgoing} */ { message }) => PREFIX + message.clientKey;

/** @param {Outgoing} one @param {Outgoing} other */
const isSame = (one, other) => keyOf(one) === keyOf(other) && one.isWithdrawn === other.isWithdrawn;

/** False once this tab or another has dropped or withdrawn it. @param {Outgoing} outgoing */
function isCurrent(outgoing) {
  const stored = localStorage.getItem(keyOf(outgoing));
  return stored !== null && isSame(JSON.parse(stored), outgoing);
}

/** @param {Outgoing} outgoing */
function store(outgoing) {
  localStorage.setItem(keyOf(outgoing), JSON.stringify(outgoing));
  refresh();
}

/** Reads what is stored, and works on each agent's first message. One at a time keeps their order. */
function refresh() {
  const stored = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  pending = stored.flatMap((key) => JSON.parse(localStorage.getItem(key) ?? "[]"));
  pending.sort((a, b) => a.written - b.written);
  for (const agent of new Set(pending.map(({ agent }) => agent))) {
    const first = unsent(agent).find(({ refusal }) => !refusal);
    const flight = flights.get(agent);
    if (!first || (flight && isSame(flight.outgoing, first))) continue;
    flight?.cancel.abort();
    fly(first);
  }
  outbox.dispatchEvent(new Event("change"));
}

/** @param {Outgoing} outgoing */
async function fly(outgoing) {
  const flight = { outgoing, cancel: new AbortController(), delay: "" };
  const { signal } = flight.cancel;
  flights.set(outgoing.agent, flight);
  const attempt = async () => isCurrent(outgoing) && (outgoing.isWithdrawn ? recall : deliver)(outgoing, signal);
  const onRetry = (/** @type {ApiError} */ error) => {
    // The sender did not know that the agent is starting.
    if (error.slug === "agent-not-ready") outgoing.message.followsTask = true;
    flight.delay = `Trying again: ${error.message}`;
    outbox.dispatchEvent(new Event("change"));
  };
  /** @type {Error | void} */
  const failure = await retry(attempt, onRetry).then(
    () => {},
    (error) => error,
  );
  if (signal.aborted) return;
  flights.delete(outgoing.agent);
  const isTaken = failure instanceof ApiError && failure.slug === "message-settled";
  if (isTaken && outgoing.isWithdrawn) toast("That message could not be withdrawn: the agent has already taken it.");
  const isRefused = failure && !isTaken && !outgoing.isWithdrawn && isCurrent(outgoing);
  if (!isRefused) return drop(outgoing);
  store({ ...outgoing, refusal: failure.message });
  // The user may be looking at a diff by now, or at another agent.
  toast(`The message “${excerpt(outgoing.message.text)}” was not sent: ${failure.message}`);
}

/** @param {string} text */
function excerpt(text) {
  return text.length > EXCERPT_UNITS_MAX ? `${text.slice(0, EXCERPT_UNITS_MAX).toWellFormed()}…` : text;
}

/** @param {Outgoing} outgoing @param {AbortSignal} signal */
async function deliver(outgoing, signal) {
  const { agent, message, attachments = [], replaces } = outgoing;
  const path = `api/agents/${agent}/messages`;
  const options = { signal, seconds: SEND_SECONDS_MAX };
  if (replaces) await call("DELETE", `${path}/${replaces}`, options);
  const body = { ...message, attachments: idsOf(attachments), attended: true };
  const { messageId, cursor } = await call("POST", path, { body, ...options });
  outbox.dispatchEvent(new CustomEvent("accepted", { detail: { outgoing, messageId, cursor } }));
}

/** A request that had no answer may have arrived, so the message is looked for on the server.
 * @param {Outgoing} outgoing @param {AbortSignal} signal */
async function recall({ agent, message, replaces }, signal) {
  const { messages } = await readTail(agent, undefined, signal);
  const row = messages.find(({ metadata }) => metadata.clientKey === message.clientKey);
  for (const id of [replaces, row?.id]) {
    if (id) await call("DELETE", `api/agents/${agent}/messages/${id}`, { signal, seconds: SEND_SECONDS_MAX });
  }
}
