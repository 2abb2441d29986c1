// Turns what a command has printed for a terminal into plain lines.

/** The escape sequences of ECMA-48. An output may be cut in the middle of one, so each also ends with its line. */
const ESCAPES = new RegExp(
  [
    // Titles, links and other strings, up to their terminator.
    /\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?/,
    // Colours and movements of the cursor.
    /(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]?/,
    // Character sets, keypad modes and the like.
    /\x1b[ -/]*[0-~]?/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "g",
);
/** Moves the cursor to the first column, as a carriage return does. */
const TO_FIRST_COLUMN = /\x1b\[[01]?G/g;
/** All but backspace, tab, line feed and carriage return. */
const SILENT_CONTROLS = /[^\P{Cc}\b\t\n\r]/gu;

/** What a terminal would be left showing, without the colours. @param {string} output */
export function terminalLines(output) {
  const plain = output.replace(TO_FIRST_COLUMN, "\r").replace(ESCAPES, "").replace(SILENT_CONTROLS, "");
  const lines = plain.trimEnd().split("\n");
  return lines.map((line) => applyBackspaces(line.split("\r").findLast(Boolean) ?? ""));
}

/** Spinners and manual pages print over the character before. @param {string} line */
function applyBackspaces(line) {
  if (!line.includes("\b")) return line;
  const cells = [];
  let column = 0;
  for (const character of line) {
    if (character === "\b") column = Math.max(0, column - 1);
    else cells[column++] = character;
  }
  return cells.join("");
}
