// A tool call: what it was for, how it ended, and how long it took.

import { button, fill, h, icon } from "../ui/dom.js";
import { count, duration, escapeName, terminalLines } from "../ui/format.js";
import { code } from "../server/render.js";

/** How much of an output is shown until it is expanded. */
const HEAD_LINES = 2;
const TAIL_LINES = 8;
/** A longer diff is cropped until it is expanded. */
const DIFF_LINES_MAX = 24;
/** A command that is longer is shown again, whole, above its output. */
const SUBJECT_UNITS_MAX = 70;

/** Labels for the built-in agent's tools. Other tools are shown by their own names. */
const VERBS = new Map(
  Object.entries({
    bash: "Run",
    read_file: "Read",
    write_file: "Write",
    edit_file: "Edit",
    grep: "Search",
    glob: "Find",
    job: "Job",
    pull_request: "Pull request",
  }),
);

/** The first of these members that is text. @param {any} input @param {string[]} names @returns {string | undefined} */
function member(input, ...names) {
  return names.map((name) => input?.[name]).find((value) => typeof value === "string");
}

/** @param {Part} call */
export function toolCall(call) {
  const { input, output, errorText } = call;
  const name = call.type.slice("tool-".length);
  const path = member(input, "path", "file_path", "filePath");
  const command = member(input, "command");
  const job = name === "job" ? `${input?.action} ${input?.id}` : undefined;
  const subject = job ?? member(input, "title", "command", "pattern", "query", "url") ?? path ?? "";
  const old = member(input, "old", "old_string", "oldString", "oldText");
  const text = path && member(input, "new", "new_string", "newString", "newText", "content");
  const edit = typeof text === "string" && path ? { kind: "edit", old: old ?? "", text, language: path } : undefined;

  const running = call.state === "input-available";
  const failed = call.state === "output-error" || !!output?.exitCode;
  const backgrounded = name === "bash" && output && output.exitCode === undefined;
  const outcome = output?.exitCode
    ? `exit ${output.exitCode}`
    : failed
      ? "failed"
      : backgrounded && "in the background";
  const time = output?.milliseconds !== undefined && duration(output.milliseconds);
  const summary = h(
    "summary",
    {},
    running ? h("span", { class: "spinner", role: "img", "aria-label": "Running" }) : icon(failed ? "close" : "check"),
    h("b", { class: "clipped" }, VERBS.get(name) ?? escapeName(name)),
    h("code", { class: "clipped" }, subject === path ? escapeName(subject) : subject),
    h("small", {}, [outcome, time].filter(Boolean).join(" · ")),
  );

  const body = () => {
    const said = errorText ?? output?.text ?? "";
    if (edit) return [diff(edit), failed && lines(said)];
    const long = command && (command !== subject || command.length > SUBJECT_UNITS_MAX || command.includes("\n"));
    const asked = long ? command : !command && !(VERBS.has(name) && subject) && JSON.stringify(input, null, 2);
    return [asked && h("pre", { class: "asked" }, asked), said.trim() && lines(said)];
  };
  const unfold = () => element.open && element.childElementCount === 1 && fill(element, summary, ...body());
  const open = failed || !!edit || !!command;
  const element = h("details", { class: `tool ${failed ? "failed" : ""}`, open, ontoggle: unfold }, summary);
  unfold();
  return element;
}

/** @param {string} output */
function lines(output) {
  const all = terminalLines(output);
  const hidden = all.length - HEAD_LINES - TAIL_LINES;
  const element = h("pre", { class: "output" });
  const whole = () => fill(element, all.join("\n"));
  const more = button(`Show ${count(hidden, "more line")}`, whole, { look: "unfold" });
  if (hidden > 1) fill(element, all.slice(0, HEAD_LINES).join("\n"), more, all.slice(-TAIL_LINES).join("\n"));
  else whole();
  return element;
}

/** @param {{kind: string, old: string, text: string, language: string}} edit */
function diff(edit) {
  const long = Math.max(edit.old.split("\n").length, edit.text.split("\n").length) > DIFF_LINES_MAX;
  const whole = () => {
    element.classList.remove("cropped");
    more.remove();
  };
  const more = button("Show all", whole, { look: "unfold" });
  const element = h("div", { class: long && "cropped" }, code(edit), long && more);
  return element;
}
