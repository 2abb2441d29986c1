// One row of the transcript, part by part.

import { describeError, h, icon } from "../ui/dom.js";
import { Markdown } from "../server/render.js";
import { attachmentView } from "./attachment.js";
import { terminalLines } from "./terminal.js";
import { endedJob, toolCall } from "./tool.js";

/** `update` is for parts whose text changes in place.
 * @typedef {{element: Element, update?: (part: Part) => void}} View */

/** @typedef {import("./jobs.js").JobEnd} JobEnd */

/** @type {Record<string, string>} */
const NOTICE_ICONS = {
  failure: "alert",
  stopped: "stop",
  summary: "check",
  agent: "more",
  checkpoint: "history",
  check: "more",
  environment: "more",
  model: "alert",
};

export class RowView {
  /** `part` is what the element shows. A change of `key` needs a new element.
   * @type {(View & {key: string, part?: Part, jobEnd?: JobEnd})[]} */
  #parts = [];
  #role;
  #isHeld;
  /** @type {HTMLElement | undefined} */
  #action;
  /** By the number of parts before them. @type {Map<number, HTMLElement>} */
  #slots = new Map();

  /** @param {Row} row @param {(element: Element) => boolean} isHeld whether a part must stay as it is for now */
  constructor(row, isHeld) {
    this.#isHeld = isHeld;
    this.id = row.id;
    this.position = row.metadata.position ?? 0;
    this.#role = row.role;
    this.element = h("article", { class: row.role, "aria-label": row.role === "user" ? "You" : "Agent" });
  }

  /** @param {Row} row @param {Map<Part, JobEnd>} jobEnds */
  show(row, jobEnds) {
    // A rewind, or the retry of a model call, removes parts.
    for (const { element } of this.#parts.splice(row.parts.length)) element.remove();
    for (const [parts, slot] of this.#slots) if (parts > row.parts.length) slot.remove();
    row.parts.forEach((part, place) => this.showPart(part, place, jobEnds.get(part)));
  }

  /** A container that is on the page right after the first `parts` parts, whenever the row has that many.
   * @param {number} parts */
  slotAfter(parts) {
    const slot = this.#slots.get(parts) ?? h("div", { class: "slot" });
    this.#slots.set(parts, slot);
    if (!slot.parentNode) this.#parts[parts - 1]?.element.after(slot);
    return slot;
  }

  /** Puts a button beside a user's message, unless it has one. @param {() => HTMLElement} make */
  offerAction(make) {
    if (!this.#action) this.element.prepend((this.#action = make()));
  }

  /** @param {Part} part @param {number} place @param {JobEnd} [jobEnd] */
  showPart(part, place, jobEnd) {
    const old = this.#parts[place];
    if (old && ((old.part === part && !old.jobEnd === !jobEnd) || this.#isHeld(old.element))) return;
    const call = part.toolCallId && [part.toolCallId, part.state, jobEnd];
    const key = JSON.stringify([part.type, call, part.data, part.id]);
    if (old?.key !== key) {
      const { element } = (this.#parts[place] = { key, ...this.#view(part, jobEnd) });
      if (old) old.element.replaceWith(element);
      else this.element.append(element);
      const slot = this.#slots.get(place + 1);
      if (slot && !old) element.after(slot);
    }
    Object.assign(this.#parts[place], { part, jobEnd }).update?.(part);
  }

  /** @param {Part} part @param {JobEnd} [jobEnd] @returns {View} */
  #view(part, jobEnd) {
    if (part.type === "file") return { element: attachmentView(/** @type {Attachment} */ (part)) };
    if (this.#role === "user") return { element: userText(part.text ?? "") };
    if (part.type === "text") return text();
    if (part.type === "reasoning") return reasoning();
    if (part.type.startsWith("tool-")) return toolCall(part, jobEnd);
    if (part.type !== "data-notice" || !part.data) return { element: h("span", { hidden: true }) };
    const { kind, message } = part.data;
    if (kind === "job") return { element: endedJob(message) };
    if (kind === "setup") return { element: h("pre", { class: "setup" }, terminalLines(message).join("\n")) };
    return {
      element: h(
        "p",
        { class: "notice", "data-kind": kind },
        icon(NOTICE_ICONS[kind] ?? "retry"),
        describeError(terminalLines(message).join("\n")),
      ),
    };
  }
}

/** As it was typed, except that fenced code, such as what a review quotes, is shown as code. @param {string} text */
function userText(text) {
  const pieces = text.split(/^(`{3,})[\w+-]*\n(.*?)\n\1$\n?/ms);
  // The pieces repeat: words, a fence, code.
  return h("p", {}, ...pieces.map((piece, place) => (place % 3 === 2 ? h("code", {}, piece) : place % 3 === 0 && piece)));
}

/** @returns {Required<View>} */
function text() {
  const prose = new Markdown();
  return { element: prose.element, update: (part) => prose.show(part.text ?? "", part.state === "streaming") };
}

/** Rendered only once it is unfolded. @returns {View} */
function reasoning() {
  const summary = h("summary");
  const body = text();
  /** @type {Part} */
  let newest;
  /** @param {Part} part */
  const update = (part) => {
    newest = part;
    const label = part.state === "streaming" ? "Thinking…" : "Reasoning";
    if (summary.textContent !== label) summary.textContent = label;
    if (element.open) body.update(part);
  };
  const element = h("details", { class: "reasoning", ontoggle: () => update(newest) }, summary, body.element);
  return { element, update };
}
