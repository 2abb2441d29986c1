// Formats numbers, states and names.

/** The server's bound, in UTF-16 units after trimming. */
const MESSAGE_UNITS_MAX = 16_000;

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** Says by how much a message is too long. Empty if it fits. @param {string} text */
export function lengthError(text) {
  const over = text.trim().length - MESSAGE_UNITS_MAX;
  return over > 0 ? `Too long by ${count(over, "character")}. Shorten it, or upload it as a file.` : "";
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  if (milliseconds < 1000) return `${milliseconds} ms`;
  const seconds = Math.round(milliseconds / 1000);
  return seconds < 60 ? `${(milliseconds / 1000).toFixed(1)} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB` : `${bytes} B`;
}

/** @param {number} time */
export function age(time) {
  const minutes = Math.floor((Date.now() - time) / 60_000);
  if (minutes < 60) return minutes < 1 ? "now" : `${minutes}m`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / (24 * 60))}d`;
}

/** @param {Agent} agent */
export function isActive(agent) {
  return agent.status === "starting" || agent.status === "running";
}

const STATES = { starting: "Starting", running: "Working", completed: "Done", failed: "Failed", cancelled: "Stopped" };

/** @param {Agent} agent */
export function state(agent) {
  if (agent.question) return "Waiting for you";
  return agent.retired && agent.status !== "failed" ? "Retired" : STATES[agent.status];
}

/** Empty if the agent has no check. @param {Agent} agent */
export function checkResult(agent) {
  if (!agent.check) return "";
  if (agent.check.passed === undefined) return isActive(agent) ? "pending" : "not run";
  return agent.check.passed ? "passed" : "failed";
}

/** Escapes control and bidirectional characters, which could disguise a name. @param {string} name */
export function escapeName(name) {
  return name.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (it) => `\\u{${it.charCodeAt(0).toString(16)}}`);
}
