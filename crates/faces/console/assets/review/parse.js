// Reads a patch in git's format.

import { decodeExactly, strayByte } from "../server/bytes.js";
import { count } from "../ui/format.js";

/** In UTF-16 units. The rest of a line is only counted. */
const LINE_UNITS_MAX = 10_000;
const FILE_START = "\ndiff --git ";
/** What a reader could not see, or what could make the code around it read as something else. */
const UNSEEN = /(?!\t)[\p{Cc}\p{Cs}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu;

/** @type {Record<string, string>} */
const ESCAPES = { n: "\n", r: "\r", t: "\t" };

/** @typedef {"old" | "new"} Side */
/**
 * @typedef {object} Line
 * @property {"same" | "added" | "removed"} kind
 * @property {string} text as it is shown
 * @property {number} [old] its number in the old file
 * @property {number} [new]
 * @property {"LF" | "CRLF" | "none"} ending
 */
/** @typedef {{heading: string, lines: Line[]}} Hunk */
/**
 * @typedef {object} FilePatch
 * @property {string} source
 * @property {string} path exact, even if it is not UTF-8
 * @property {string} [oldPath] where a renamed file was
 * @property {{old?: string, new?: string}} modes of the sides that exist. A rename with no edit may state none
 * @property {{old?: string, new?: string}} blobs git's ids of the two contents, if they differ
 * @property {number} [binaryBytes] the new size of a file that is not compared by lines
 * @property {Hunk[]} hunks
 */

/** @param {string} patch @param {boolean} isCut whether it was not read to its end */
export function parsePatch(patch, isCut) {
  const parts = `\n${patch.replace(/\n$/, "")}`.split(FILE_START).slice(1);
  // Of a binary file, the header is enough.
  if (isCut && !/\nliteral \d+\n/.test(parts.at(-1) ?? "")) parts.pop();
  /** @type {FilePatch[]} */
  const files = [];
  for (const file of parts.map(parseFile)) {
    const last = files.at(-1);
    if (last?.path === file.path) files[files.length - 1] = joined(last, file);
    else files.push(file);
  }
  return files;
}

/** A file that became a symlink, or the reverse, is written as a deletion and an addition.
 * @param {FilePatch} deleted @param {FilePatch} added @returns {FilePatch} */
function joined(deleted, added) {
  return {
    ...added,
    source: deleted.source + added.source,
    modes: { old: deleted.modes.old, new: added.modes.new },
    blobs: { old: deleted.blobs.old, new: added.blobs.new },
    hunks: [...deleted.hunks, ...added.hunks],
  };
}

/** @param {string} source one file's part, after `diff --git ` @returns {FilePatch} */
function parseFile(source) {
  const [head, ...hunks] = source.split(/\n(?=@@ )/);
  const lines = head.split("\n");
  const field = (/** @type {string} */ name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
  const [, oldBlob, newBlob, mode] = field("index ")?.match(/(\w+)\.\.(\w+)(?: (\d+))?/) ?? [];
  const from = field("rename from ");
  const to = field("rename to ");
  const literal = field("literal ");
  return {
    // How much of a binary file's content was read varies.
    source: literal ? source.slice(0, source.indexOf("\nliteral ")) : source,
    // Unless it is a rename, the first line has the same path twice.
    path: to ? unquote(to) : unquote(lines[0].slice((lines[0].length + 1) / 2)).slice("b/".length),
    oldPath: from && unquote(from),
    modes: {
      old: field("deleted file mode ") ?? field("old mode ") ?? mode,
      new: field("new file mode ") ?? field("new mode ") ?? mode,
    },
    blobs: { old: oldBlob, new: newBlob },
    binaryBytes: literal ? Number(literal) : undefined,
    hunks: hunks.map(parseHunk),
  };
}

/** A path with unusual bytes is quoted, and is then all ASCII. @param {string} path */
function unquote(path) {
  if (!path.startsWith('"')) return path;
  const bytes = [...path.slice(1, -1).matchAll(/\\([0-7]{3})|\\(.)|./g)].map(([all, octal, letter]) =>
    octal ? parseInt(octal, 8) : (letter ? (ESCAPES[letter] ?? letter) : all).charCodeAt(0),
  );
  return decodeExactly(Uint8Array.from(bytes));
}

/** @param {string} source @returns {Hunk} */
function parseHunk(source) {
  const [heading, ...rest] = source.split("\n");
  const [, oldStart, newStart] = heading.match(/-(\d+)\S* \+(\d+)/) ?? [];
  const next = { old: Number(oldStart), new: Number(newStart) };
  /** @type {Line[]} */
  const lines = [];
  rest.forEach((line, at) => {
    if (line.startsWith("\\")) return;
    const kind = line.startsWith("+") ? "added" : line.startsWith("-") ? "removed" : "same";
    const ending = rest[at + 1]?.startsWith("\\") ? "none" : line.endsWith("\r") ? "CRLF" : "LF";
    lines.push({
      kind,
      text: readable(line.slice(1, ending === "CRLF" ? -1 : undefined)),
      old: kind === "added" ? undefined : next.old++,
      new: kind === "removed" ? undefined : next.new++,
      ending,
    });
  });
  return { heading, lines };
}

/** @param {string} text */
function readable(text) {
  const hex = (/** @type {number} */ number) => number.toString(16).toUpperCase();
  const splitsPair = (text.codePointAt(LINE_UNITS_MAX - 1) ?? 0) > 0xffff;
  const kept = text.slice(0, LINE_UNITS_MAX + Number(splitsPair));
  const shown = kept.replace(UNSEEN, (it) =>
    it.isWellFormed() ? `⟨U+${hex(it.charCodeAt(0)).padStart(4, "0")}⟩` : `⟨0x${hex(strayByte(it))}⟩`,
  );
  return kept.length < text.length ? `${shown}⟨${count(text.length - kept.length, "more character")}⟩` : shown;
}
