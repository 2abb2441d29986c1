// Messages on their way to the server. Each is stored before it is sent, and is tried under one key until it is
// answered, so neither a reload nor a lost connection loses or doubles it.

import { call, retry } from "./api.js";
import { idsOf } from "./attachments.js";
import { newKey } from "./http.js";

/**
 * @typedef {object} Outgoing
 * @property {string} agent
 * @property {{text: string, delivery: Delivery, clientKey: string}} message
 * @property {Attachment[]} [attachments] they have been uploaded already
 * @property {string} [replaces] a missed message, which is withdrawn first
 * @property {number} written
 * @property {string} [delay] why it is still being retried
 * @property {string} [refusal] why the server refused it for good
 * @property {boolean} [shown] the stream brought its row before the POST was answered
 */

const PREFIX = "outbox:";

/** @type {Outgoing[]} */
let pending = [];
/** The agents to which a message is being sent. @type {Set<string>} */
const sending = new Set();

/** Emits `change`, whose detail has the agent's id and, once the server has accepted a message, its row. */
export const outbox = new EventTarget();

/** @param {string} agent @param {Row} [row] */
function announce(agent, row) {
  outbox.dispatchEvent(new CustomEvent("change", { detail: { agent, row } }));
}

/** Resends the messages that were unsent when the page was last closed. */
export function resumeSending() {
  const stored = Object.entries(localStorage).filter(([key]) => key.startsWith(PREFIX));
  pending = stored.map(([, outgoing]) => JSON.parse(outgoing)).sort((a, b) => a.written - b.written);
  for (const { agent } of pending) drain(agent);
}

/** @param {string} agent */
export function unsent(agent) {
  return pending.filter((outgoing) => outgoing.agent === agent && !outgoing.shown);
}

/** @param {string} agent @param {Content} content @param {Delivery} delivery
 * @param {string} [replaces] the id of a missed message that this one sends again */
export function send(agent, { text, attachments }, delivery, replaces) {
  // Two tabs that send the same missed message again send it once.
  const clientKey = replaces ? `again-${replaces}` : newKey();
  if (pending.some(({ message }) => message.clientKey === clientKey)) return;
  const outgoing = { agent, message: { text, delivery, clientKey }, attachments, replaces, written: Date.now() };
  store(outgoing);
  pending.push(outgoing);
  announce(agent);
  drain(agent);
}

/** Hides the message being sent if the stream has brought its row. Rows have no client key, so the text is compared.
 * @param {string} agent @param {Row} row */
export function markEchoed(agent, row) {
  const outgoing = first(agent);
  if (outgoing && outgoing.message.text === row.parts[0]?.text) outgoing.shown = true;
}

/** @param {Outgoing} outgoing @param {Row} [row] */
export function drop(outgoing, row) {
  localStorage.removeItem(PREFIX + outgoing.message.clientKey);
  pending = pending.filter((other) => other !== outgoing);
  announce(outgoing.agent, row);
}

/** @param {Outgoing} outgoing */
function store(outgoing) {
  localStorage.setItem(PREFIX + outgoing.message.clientKey, JSON.stringify(outgoing));
}

/** @param {string} agent */
function first(agent) {
  return pending.find((outgoing) => outgoing.agent === agent && !outgoing.refusal);
}

/** One at a time, to keep their order. @param {string} agent */
async function drain(agent) {
  if (sending.has(agent)) return;
  sending.add(agent);
  for (let outgoing; (outgoing = first(agent));) await deliver(outgoing);
  sending.delete(agent);
}

/** @param {Outgoing} outgoing */
async function deliver(outgoing) {
  const { agent, message, attachments = [], replaces } = outgoing;
  const path = `api/agents/${agent}/messages`;
  const body = { ...message, attachments: idsOf(attachments), attended: true };
  try {
    const { messageId } = await retry(
      async () => {
        if (replaces) await call("DELETE", `${path}/${replaces}`);
        return call("POST", path, { body });
      },
      (error) => {
        outgoing.delay =
          error.slug === "agent-not-ready" ? "Waiting for the sandbox" : `Trying again: ${error.message}`;
        announce(agent);
      },
    );
    const parts = [{ type: "text", text: message.text }, ...attachments.map((it) => ({ ...it, type: "file" }))];
    drop(outgoing, { id: messageId, role: "user", metadata: { delivery: message.delivery }, parts });
  } catch (error) {
    store(Object.assign(outgoing, { refusal: /** @type {Error} */ (error).message, shown: false }));
    announce(agent);
  }
}
