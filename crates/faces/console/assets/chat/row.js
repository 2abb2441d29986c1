// One row of the transcript, part by part.

import { describeError, h, icon } from "../ui/dom.js";
import { terminalLines } from "../ui/format.js";
import { Markdown } from "../server/render.js";
import { attachmentView } from "./attachment.js";
import { endedJob, toolCall } from "./tool.js";

/** `update` is for parts whose text changes in place.
 * @typedef {{element: Element, update?: (part: Part) => void}} View */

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
  /** @type {(View & {key: string})[]} */
  #parts = [];
  #role;
  /** By the number of parts before them. @type {Map<number, HTMLElement>} */
  #slots = new Map();

  /** @param {Row} row */
  constructor(row) {
    this.id = row.id;
    this.position = row.metadata.position ?? 0;
    this.#role = row.role;
    this.element = h("article", { class: row.role, "aria-label": row.role === "user" ? "You" : "Agent" });
  }

  /** @param {Row} row */
  show(row) {
    // A rewind, or the retry of a model call, removes parts.
    for (const { element } of this.#parts.splice(row.parts.length)) element.remove();
    for (const [parts, slot] of this.#slots) if (parts > row.parts.length) slot.remove();
    row.parts.forEach((part, place) => this.showPart(part, place));
    return this.element;
  }

  /** A container that is on the page right after the first `parts` parts, whenever the row has that many.
   * @param {number} parts */
  slotAfter(parts) {
    const slot = this.#slots.get(parts) ?? h("div", { class: "slot" });
    this.#slots.set(parts, slot);
    if (!slot.parentNode) this.#parts[parts - 1]?.element.after(slot);
    return slot;
  }

  /** Puts a button beside a user's message. @param {HTMLElement} button */
  setAction(button) {
    this.element.prepend(button);
  }

  /** @param {Part} part @param {number} place */
  showPart(part, place) {
    const key = JSON.stringify([part.type, part.toolCallId && [part.toolCallId, part.state], part.data, part.id]);
    const old = this.#parts[place];
    if (old?.key !== key) {
      const { element } = (this.#parts[place] = { key, ...this.#view(part) });
      if (old) old.element.replaceWith(element);
      else this.element.append(element);
      const slot = this.#slots.get(place + 1);
      if (slot && !old) element.after(slot);
    }
    this.#parts[place].update?.(part);
  }

  /** @param {Part} part @returns {View} */
  #view(part) {
    if (part.type === "file") return { element: attachmentView(/** @type {Attachment} */ (part)) };
    if (this.#role === "user") return { element: h("p", {}, part.text) };
    if (part.type === "text") return text();
    if (part.type === "reasoning") return reasoning();
    if (part.type.startsWith("tool-")) return toolCall(part);
    if (part.type !== "data-notice" || !part.data) return { element: h("span", { hidden: true }) };
    const { kind, message } = part.data;
    if (kind === "job") return { element: endedJob(message) };
    if (kind === "setup") return { element: h("pre", { class: "setup" }, terminalLines(message).join("\n")) };
    return {
      element: h(
        "p",
        { class: "notice", "data-kind": kind },
        icon(NOTICE_ICONS[kind] ?? "retry"),
        describeError(message),
      ),
    };
  }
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
