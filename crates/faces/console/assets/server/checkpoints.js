// Reads an agent's checkpoints. No call reads more than it is about to show, however many the agent has.

import { call, retry } from "./api.js";

export const PAGE_CHECKPOINTS = 100;
/** The server's limit for one request. */
const QUERY_ROWS_MAX = 50;

/** @param {string} id @param {string[]} query @param {AbortSignal} signal
 * @returns {Promise<{checkpoints: Checkpoint[], next?: string | number}>} */
function page(id, query, signal) {
  const path = `api/agents/${id}/checkpoints?${[...query, `limit=${PAGE_CHECKPOINTS}`].join("&")}`;
  return retry(() => call("GET", path, { signal }));
}

/** One page, oldest first. @param {string} id @param {number} number @param {AbortSignal} signal */
export async function checkpointsBefore(id, number, signal) {
  return (await page(id, [`before=${number}`], signal)).checkpoints;
}

/** One page, oldest first. `undefined` if what was read earlier cannot simply be extended: a rewind has changed which
 * checkpoints are in the conversation, or there is more than a page.
 * @param {string} id @param {number} number -1 for all @param {AbortSignal} signal */
export async function checkpointsSince(id, number, signal) {
  const { checkpoints, next } = await page(id, number < 0 ? [] : [`after=${number}`], signal);
  return next === undefined && !checkpoints.some(({ kind }) => kind === "before-rewind") ? checkpoints : undefined;
}

/** @param {string} id @param {string[]} rowIds @param {AbortSignal} signal */
export async function checkpointsOfRows(id, rowIds, signal) {
  /** @type {Checkpoint[]} */
  const found = [];
  for (let start = 0; start < rowIds.length; start += QUERY_ROWS_MAX) {
    const rows = rowIds.slice(start, start + QUERY_ROWS_MAX).map((rowId) => `row=${rowId}`);
    for (let query = rows; ;) {
      const { checkpoints, next } = await page(id, query, signal);
      found.push(...checkpoints);
      if (next === undefined) break;
      query = [...rows, `after=${next}`];
    }
  }
  return found;
}
