// A tool call: what it was for, how it ended, and how long it took.

import { button, fill, h, icon } from "../ui/dom.js";
import { count, duration, escapeName } from "../ui/format.js";
import { code } from "../server/render.js";
import { patchSections, sectionView } from "./apply-patch.js";
import { pictureView } from "./attachment.js";
import { jobOf } from "./jobs.js";
import { checklist, planOf, planProgress } from "./plan.js";
import { terminalLines } from "./terminal.js";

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
    apply_patch: "Patch",
    grep: "Search",
    glob: "Find",
    job: "Job",
    plan: "Plan",
    ask: "Ask",
    pull_request: "Pull request",
  }),
);

/** The first of these members that is text. @param {any} input @param {string[]} names @returns {string | undefined} */
function member(input, ...names) {
  return names.map((name) => input?.[name]).find((value) => typeof value === "string");
}

/** For a call whose arguments have a form of their own: what it is about, how they are shown, and whether at once.
 * @param {string} name @param {Part} call @returns {{subject: string, open: boolean, view: () => Node} | undefined} */
function ownForm(name, call) {
  const { input } = call;
  const steps = planOf(call);
  if (steps) return { subject: planProgress(steps), open: steps.length > 0, view: () => checklist(steps) };
  const question = name === "ask" && member(input, "question");
  if (question) {
    const choices = Array.isArray(input.choices) ? input.choices : [];
    const items = choices.map((/** @type {unknown} */ choice) => typeof choice === "string" && h("li", {}, choice));
    const view = () => h("div", { class: "put" }, h("p", {}, question), h("ol", {}, ...items));
    return { subject: question, open: false, view };
  }
  const sections = name === "apply_patch" ? patchSections(member(input, "input") ?? "") : [];
  if (!sections.length) return undefined;
  const lineCount = sections.reduce((sum, { lines }) => sum + lines.length + 1, 0);
  const subject = escapeName(sections.map(({ path }) => path).join(", "));
  return { subject, open: true, view: () => cropped(lineCount, h("div", {}, ...sections.map(sectionView))) };
}

/** What is known of a call's end. Of a job that no notice has reported, only that it outlasted the call.
 * @param {Part} call @param {import("./jobs.js").JobEnd} [jobEnd] */
function outcomeOf(call, jobEnd) {
  const job = jobOf(call);
  const exitCode = (jobEnd ?? call.output)?.exitCode;
  const failed = call.state === "output-error" || !!exitCode;
  const how = exitCode ? `exit ${exitCode}` : failed && "failed";
  const mark = failed ? "close" : job && exitCode === undefined ? "more" : "check";
  const milliseconds = call.output?.milliseconds;
  const facts = !job
    ? [how, milliseconds !== undefined && duration(milliseconds)]
    : call.type === "tool-job"
      ? ["it had not ended"]
      : [`${jobEnd ? "ended" : "went on"} as job ${job.number}`, how];
  return { failed, mark, facts: facts.filter(Boolean).join(" · "), said: job?.printed };
}

/** `update` shows what a running command has printed.
 * @param {Part} call @param {import("./jobs.js").JobEnd} [jobEnd] of the job that its command became */
export function toolCall(call, jobEnd) {
  const { input, output, errorText } = call;
  const name = call.type.slice("tool-".length);
  const own = ownForm(name, call);
  const path = member(input, "path", "file_path", "filePath");
  const command = member(input, "command");
  const job = name === "job" ? `${input?.action} ${input?.id}` : undefined;
  const subject = own?.subject ?? job ?? member(input, "title", "command", "pattern", "query", "url") ?? path ?? "";
  const old = member(input, "old", "old_string", "oldString", "oldText");
  const text = path && member(input, "new", "new_string", "newString", "newText", "content");
  const edit = typeof text === "string" && path ? { kind: "edit", old: old ?? "", text, language: path } : undefined;

  const running = call.state === "input-available";
  const outcome = outcomeOf(call, jobEnd);
  const { failed, mark } = outcome;
  const summary = h(
    "summary",
    {},
    running ? h("span", { class: "spinner", role: "img", "aria-label": "Running" }) : icon(mark),
    h("b", { class: "clipped" }, VERBS.get(name) ?? escapeName(name)),
    h("code", { class: "clipped" }, subject === path ? escapeName(subject) : subject),
    h("small", {}, outcome.facts),
  );

  const pictures = output?.pictures ?? [];
  const progress = h("pre", { class: "progress", hidden: true });
  const body = () => {
    const said = errorText ?? outcome.said ?? output?.text ?? "";
    if (own) return [own.view(), failed && lines(said)];
    if (edit) return [diff(edit), failed && lines(said)];
    const long = command && (command !== subject || command.length > SUBJECT_UNITS_MAX || command.includes("\n"));
    const asked = long ? command : !command && !(VERBS.has(name) && subject) && JSON.stringify(input, null, 2);
    const thumbnails = pictures.map((id) => pictureView({ id, filename: path?.split("/").at(-1) ?? "picture" }));
    return [
      asked && h("pre", { class: "asked" }, asked),
      running && progress,
      said.trim() && lines(said),
      pictures.length > 0 && h("div", { class: "attachments" }, ...thumbnails),
    ];
  };
  const unfold = () => element.open && element.childElementCount === 1 && fill(element, summary, ...body());
  const open = failed || !!edit || !!command || !!own?.open || pictures.length > 0;
  const look = failed ? "failed" : mark === "more" ? "unsettled" : "";
  const element = h("details", { class: `tool ${look}`, open, ontoggle: unfold }, summary);
  unfold();
  const update = (/** @type {Part} */ part) => {
    const printed = terminalLines(part.progress ?? "").join("\n");
    if (printed === progress.textContent) return;
    // The wait for a job is folded until there is something to see.
    if (progress.hidden) element.open = true;
    progress.hidden = false;
    progress.textContent = printed;
  };
  return { element, update };
}

/** The notice that a job has ended: a line that says how, and then the end of its output. @param {string} message */
export function endedJob(message) {
  const [heading, ...output] = message.split("\n");
  const [how, command] = heading.split(/: (.*)/s);
  const failed = / exit code (?!0$)/.test(how);
  const subject = h("code", { class: "clipped", title: command }, command);
  // It was killed, or ran out of time.
  const isUnknown = !how.includes(" exit code ");
  const summary = h("summary", {}, icon(failed ? "close" : isUnknown ? "more" : "check"), h("b", {}, how), subject);
  const attributes = { class: `tool job ${failed ? "failed" : isUnknown ? "unsettled" : ""}`, open: true };
  return h("details", attributes, summary, output.length > 0 && lines(output.join("\n")));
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
  return cropped(Math.max(edit.old.split("\n").length, edit.text.split("\n").length), code(edit));
}

/** @param {number} lineCount @param {HTMLElement} content */
function cropped(lineCount, content) {
  const long = lineCount > DIFF_LINES_MAX;
  const whole = () => {
    element.classList.remove("cropped");
    more.remove();
  };
  const more = button("Show all", whole, { look: "unfold" });
  const element = h("div", { class: long && "cropped" }, content, long && more);
  return element;
}
