// Puts comments into words, for the agent.

import { showName } from "../server/bytes.js";
import { count } from "../ui/format.js";
import { wordsOf } from "./comments.js";

/** A comment, and the number at which each of its spans now begins. It has none if its lines are not in the diff.
 * @typedef {{comment: import("./comments.js").LineComment, starts?: number[]}} Positioned */

/** Such as "new lines 3–5". @param {import("./anchor.js").Span} span @param {number} start */
export function describeSpan({ side, quote, line }, start = line) {
  return quote.length > 1 ? `${side} lines ${start}–${start + quote.length - 1}` : `${side} line ${start}`;
}

/** The fence is longer than any in the code. @param {string[]} lines */
function fenced(lines) {
  const code = lines.join("\n");
  const fence = "`".repeat((code.match(/`+/g) ?? []).reduce((longest, run) => Math.max(longest, run.length), 2) + 1);
  return `${fence}\n${code}\n${fence}`;
}

/** @param {Positioned} positioned @param {number} place */
function section({ comment, starts }, place) {
  const { path, oldPath, from, spans } = comment;
  const quotes = spans.map((span, at) => {
    const name = showName(span.side === "old" ? (oldPath ?? path) : path);
    const old = `, from before your ${from === undefined ? "" : "latest "}changes`;
    const when = span.side === "old" ? old : starts ? "" : " when I wrote this; the file may have changed since";
    return `${name}, ${describeSpan(span, starts?.[at])}${when}:\n${fenced(span.quote)}`;
  });
  return `${place + 1}. ${quotes.join("\n")}\n${wordsOf(comment)}`;
}

/** @param {Positioned[]} comments */
export function reviewMessage(comments) {
  return [`I have ${count(comments.length, "comment")} on your changes.`, ...comments.map(section)].join("\n\n");
}
