// Messages on their way to the server. Each is stored before it is sent, and is tried under one key until it is
// answered, so neither a reload nor a lost connection loses or doubles it.

import { call, newKey, persist } from "./api.js";

/**
 * @typedef {object} Letter
 * @property {string} agent
 * @property {{text: string, delivery: Delivery, clientKey: string}} message
 * @property {number} written
 * @property {string} [delay] why it is not through yet
 * @property {string} [refusal] why it will not be
 * @property {boolean} [shown] its row has come before its answer
 */

const PREFIX = "outbox:";

/** @type {Letter[]} */
let letters = [];
/** The agents for which a letter is under way. @type {Set<string>} */
const sending = new Set();

/** Tells of each `change`, whose detail has the agent's id and, once the server has taken a letter, its row. */
export const outbox = new EventTarget();

/** @param {string} agent @param {Row} [row] */
function announce(agent, row) {
  outbox.dispatchEvent(new CustomEvent("change", { detail: { agent, row } }));
}

/** Takes up what an earlier page left unsent. */
export function resumeSending() {
  const stored = Object.entries(localStorage).filter(([key]) => key.startsWith(PREFIX));
  letters = stored.map(([, letter]) => JSON.parse(letter)).sort((a, b) => a.written - b.written);
  for (const { agent } of letters) drain(agent);
}

/** @param {string} agent */
export function unsent(agent) {
  return letters.filter((letter) => letter.agent === agent && !letter.shown);
}

/** @param {string} agent @param {string} text @param {Delivery} delivery */
export function send(agent, text, delivery) {
  const letter = { agent, message: { text, delivery, clientKey: newKey() }, written: Date.now() };
  store(letter);
  letters.push(letter);
  announce(agent);
  drain(agent);
}

/** Rows do not name their keys, so the letter under way is known by its words.
 * @param {string} agent @param {Row} row */
export function noticeNew(agent, row) {
  const letter = first(agent);
  if (letter && letter.message.text === row.parts[0]?.text) letter.shown = true;
}

/** @param {Letter} letter @param {Row} [row] */
export function drop(letter, row) {
  localStorage.removeItem(PREFIX + letter.message.clientKey);
  letters = letters.filter((other) => other !== letter);
  announce(letter.agent, row);
}

/** @param {Letter} letter */
function store(letter) {
  localStorage.setItem(PREFIX + letter.message.clientKey, JSON.stringify(letter));
}

/** @param {string} agent */
function first(agent) {
  return letters.find((letter) => letter.agent === agent && !letter.refusal);
}

/** One at a time, to keep their order. @param {string} agent */
async function drain(agent) {
  if (sending.has(agent)) return;
  sending.add(agent);
  for (let letter; (letter = first(agent));) await deliver(letter);
  sending.delete(agent);
}

/** @param {Letter} letter */
async function deliver(letter) {
  const { agent, message } = letter;
  try {
    const { messageId } = await persist(
      () => call("POST", `api/agents/${agent}/messages`, { body: message }),
      (error) => {
        letter.delay = error.slug === "agent-not-ready" ? "Waiting for the sandbox" : `Trying again: ${error.message}`;
        announce(agent);
      },
    );
    const parts = [{ type: "text", text: message.text }];
    drop(letter, { id: messageId, role: "user", metadata: { delivery: message.delivery }, parts });
  } catch (error) {
    store(Object.assign(letter, { refusal: /** @type {Error} */ (error).message, shown: false }));
    announce(agent);
  }
}
