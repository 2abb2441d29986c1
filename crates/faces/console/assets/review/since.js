// Finds the checkpoint just before the user's last message.

import { call } from "../server/api.js";

/** Of the messages that the agent has heard, and no rewind has taken out. @param {Row[]} rows */
function lastHeard(rows) {
  const heard = rows.filter(({ role, metadata }) => role === "user" && metadata.position !== undefined);
  return heard.sort((a, b) => (a.metadata.position ?? 0) - (b.metadata.position ?? 0)).at(-1);
}

/** Gives nothing if the agent has heard no message, or had no files before it.
 * @param {string} id @param {Row[]} known the rows that the page has, which are the newest @param {AbortSignal} signal */
export async function checkpointBeforeLastMessage(id, known, signal) {
  let row = lastHeard(known);
  for (let query = ""; !row; ) {
    /** @type {{messages: Row[], next?: string}} */
    const { messages, next } = await call("GET", `api/agents/${id}/tail${query}`, { signal });
    row = lastHeard(messages);
    if (!next) break;
    query = `?before=${next}`;
  }
  return row?.metadata.checkpoint;
}
