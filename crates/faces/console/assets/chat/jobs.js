// Background jobs. A call's result and the notice of a job's end are written for the model, and are read from its words.

const REMARK = /\n?\[(?:started|still running,) as background job (\d+): [^\]\n]*\]$/;
const END = /^Job (\d+) has ended(?: with exit code (-?\d+))?:/;

/** @typedef {{exitCode?: number}} JobEnd */

/** For a call that returned while its command was running: the job's number, and what it had printed by then.
 * @param {Part} call */
export function jobOf({ type, output }) {
  if (!["tool-bash", "tool-job"].includes(type) || !output || output.exitCode !== undefined) return undefined;
  const remark = REMARK.exec(output.text);
  return remark ? { number: remark[1], printed: output.text.slice(0, remark.index) } : undefined;
}

/** How the jobs have ended that these rows' commands became. A restarted sandbox numbers its jobs anew, so a notice is
 * about the last command with its number. @param {Row[]} rows in order @returns {Map<Part, JobEnd>} */
export function jobEnds(rows) {
  /** @type {Map<string, Part>} */
  const calls = new Map();
  const ends = new Map();
  for (const part of rows.flatMap(({ parts }) => parts)) {
    const job = part.type === "tool-bash" && jobOf(part);
    if (job) calls.set(job.number, part);
    const [, number, code] = (part.data?.kind === "job" && END.exec(part.data.message)) || [];
    if (number && calls.has(number)) ends.set(calls.get(number), { exitCode: code ? Number(code) : undefined });
  }
  return ends;
}
