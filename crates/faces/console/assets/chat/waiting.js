// The messages that are not in the conversation yet: on their way, waiting, or missed.

import { button, describeError, fill, h, isSendKey, remember, showError, toast } from "../ui/dom.js";
import { lengthError } from "../ui/format.js";
import { call } from "../server/api.js";
import { attachmentsOf } from "../server/attachments.js";
import { drop, send, unsent } from "../server/outbox.js";
import { attachmentList } from "./attachment.js";

/** `editor` is set while it is being edited.
 * @typedef {{row: Row, element: HTMLElement, editor?: HTMLTextAreaElement}} Item */

const textOf = (/** @type {Row} */ row) => row.parts[0]?.text ?? "";

/** @param {string} kind @param {string} label @param {Child[]} body @param {Child[]} actions */
function layout(kind, label, body, ...actions) {
  return [
    h("span", { class: `tag ${kind}` }, label),
    h("div", {}, ...body),
    h("div", { class: "actions" }, ...actions),
  ];
}

export class Waiting {
  element = h("ul", { class: "waiting", "aria-label": "Waiting messages" });
  #id;
  #composer;
  #onMissed;
  #retired = false;
  #drawing = false;
  /** In the order sent. @type {Map<string, Item>} */
  #items = new Map();
  /** @type {WeakMap<object, HTMLElement>} */
  #refused = new WeakMap();

  /** @param {string} id @param {import("./composer.js").Composer} composer @param {(count: number) => void} onMissed */
  constructor(id, composer, onMissed) {
    this.#id = id;
    this.#composer = composer;
    this.#onMissed = onMissed;
    this.put(undefined);
  }

  /** @param {string} id */
  has(id) {
    return this.#items.has(id);
  }

  /** @param {Agent} agent */
  status({ retired }) {
    if (retired === this.#retired) return;
    this.#retired = retired;
    this.#items.forEach((item) => this.#drawItem(item));
  }

  /** @param {Row | undefined} row left out: only the outbox has changed */
  put(row) {
    const item = row && this.#items.get(row.id);
    if (row?.metadata.delivery || row?.metadata.fate === "missed") {
      const kept = Object.assign(item ?? { element: h("li") }, { row });
      this.#items.set(row.id, kept);
      if (!item && localStorage.getItem(this.#editKey(row))) this.#edit(kept);
      else if (!item?.editor) this.#drawItem(kept);
    } else if (row?.role === "user") {
      this.#items.delete(row.id);
      if (item?.element.contains(document.activeElement)) this.#composer.focus();
      const edit = item ? item.editor?.value : localStorage.getItem(this.#editKey(row));
      localStorage.removeItem(this.#editKey(row));
      if (edit && edit.trim() !== textOf(row)) {
        this.#composer.restore({ text: edit, attachments: attachmentsOf(row) });
        toast("That message could no longer be changed. Your edit is in the message box.");
      }
    }
    // A stop changes every row at once, so drawing is batched.
    if (!this.#drawing) queueMicrotask(() => this.#draw());
    this.#drawing = true;
  }

  /** Where an edit is kept until it is saved or cancelled. @param {Row} row */
  #editKey(row) {
    return `waiting:${this.#id}:${row.id}`;
  }

  #draw() {
    this.#drawing = false;
    const items = [...this.#items.values()];
    fill(this.element, ...items.map(({ element }) => element), ...unsent(this.#id).map((it) => this.#outgoing(it)));
    this.#onMissed(items.filter(({ row }) => row.metadata.fate).length);
  }

  /** @param {import("../server/outbox.js").Outgoing} outgoing */
  #outgoing(outgoing) {
    const { message, attachments = [], refusal, delay } = outgoing;
    const content = { text: message.text, attachments };
    const body = [
      h("p", {}, message.text),
      attachmentList(attachments),
      h("small", { class: refusal && "error-text" }, describeError(refusal ?? delay ?? "")),
    ];
    if (!refusal) return h("li", {}, ...layout("sending", "Sending", body));
    const back = button("Edit", () => (this.#composer.restore(content), drop(outgoing)), { look: "quiet" });
    const discard = button("Discard", () => drop(outgoing), { icon: "close", look: "bare" });
    const element = this.#refused.get(outgoing) ?? h("li", {}, ...layout("refused", "Not sent", body, back, discard));
    this.#refused.set(outgoing, element);
    return element;
  }

  /** @param {Item} item @param {string} method @param {object} [body] */
  #change(item, method, body) {
    return call(method, `api/agents/${this.#id}/messages/${item.row.id}`, { body });
  }

  /** @param {Item} item */
  #drawItem(item) {
    const { delivery } = item.row.metadata;
    const text = textOf(item.row);
    const attachments = attachmentsOf(item.row);
    // A PATCH does not requeue a missed message, so it is replaced.
    const again = () => send(this.#id, { text, attachments }, "steer", item.row.id);
    const now = delivery ? () => this.#change(item, "PATCH", { delivery: "steer" }) : again;
    const actions = [
      delivery !== "steer" && button("Send now", now, { icon: "up", look: "quiet" }),
      button("Edit", () => this.#edit(item), { icon: "edit", look: "bare" }),
      button("Withdraw", () => this.#change(item, "DELETE"), { icon: "close", look: "bare" }),
    ];
    const label = { steer: "Next step", queue: "Queued", missed: "Missed" }[delivery ?? "missed"];
    if (item.element.contains(document.activeElement)) this.#composer.focus();
    item.editor = undefined;
    const body = [h("p", {}, text), attachmentList(attachments)];
    fill(item.element, ...layout(delivery ?? "missed", label, body, ...(this.#retired ? [] : actions)));
  }

  /** @param {Item} item */
  #edit(item) {
    const editor = h("textarea", { "aria-label": "Edit the message" }, textOf(item.row));
    remember(this.#editKey(item.row), editor);
    const close = () => {
      localStorage.removeItem(this.#editKey(item.row));
      this.#drawItem(item);
    };
    const save = async () => {
      const excess = lengthError(editor.value);
      if (excess) throw new Error(excess);
      await this.#change(item, "PATCH", { text: editor.value });
      close();
    };
    editor.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) close();
      if (!isSendKey(event)) return;
      event.preventDefault();
      save().catch(showError);
    });
    const cancel = button("Cancel", close, { look: "quiet" });
    item.editor = editor;
    const body = [editor, attachmentList(attachmentsOf(item.row))];
    fill(item.element, ...layout("queue", "Editing", body, cancel, button("Save", save)));
    editor.focus();
    editor.setSelectionRange(editor.value.length, editor.value.length);
  }
}
