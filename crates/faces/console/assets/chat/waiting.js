// The messages that are not in the conversation yet: on their way, waiting, or missed.

import { button, describeError, fill, h, isSendKey, remember, showError, toast } from "../ui/dom.js";
import { isActive, lengthError } from "../ui/format.js";
import { call } from "../server/api.js";
import { attachmentsOf } from "../server/attachments.js";
import { delayOf, withdraw } from "../server/outbox.js";
import { attachmentList } from "./attachment.js";
import { textOf } from "./conversation.js";

/** @typedef {import("./conversation.js").Pending} Pending */

/** @type {Record<Pending["state"], string>} */
const LABELS = {
  sending: "Sending",
  withdrawing: "Withdrawing",
  refused: "Not sent",
  steer: "Next step",
  queue: "Queued",
  missed: "Missed",
};

/** @param {string} kind @param {string} label @param {Child[]} body @param {Child[]} actions */
function layout(kind, label, body, actions) {
  const tag = h("span", { class: `tag ${kind}` }, label);
  return h("li", {}, tag, h("div", {}, ...body), h("div", { class: "actions" }, ...actions));
}

export class Waiting {
  element = h("ul", { class: "waiting", "aria-label": "Waiting messages" });
  #conversation;
  #composer;
  #redraw;
  /** Where edits are kept until they are saved or cancelled. The row's id follows. */
  #editPrefix;
  /** By the message's key: its element, and what that shows. An element is never used for another message.
   * @type {Map<string, {element: HTMLElement, shows: string}>} */
  #items = new Map();
  /** By the row's id. @type {Map<string, HTMLTextAreaElement>} */
  #editors = new Map();

  /** @param {import("./conversation.js").Conversation} conversation @param {import("./composer.js").Composer} composer
   * @param {() => void} redraw renders the page */
  constructor(conversation, composer, redraw) {
    this.#conversation = conversation;
    this.#composer = composer;
    this.#redraw = redraw;
    this.#editPrefix = `waiting:${conversation.id}:`;
    const kept = Object.keys(localStorage).filter((key) => key.startsWith(this.#editPrefix));
    for (const key of kept) this.#openEditor(key.slice(this.#editPrefix.length), "");
  }

  /** @param {Pending[]} pending */
  render(pending) {
    if (this.#conversation.isLoaded) this.#rescueEdits(pending);
    const before = this.#items;
    this.#items = new Map(pending.map((message) => [message.key, this.#item(message, before.get(message.key))]));
    fill(this.element, ...Array.from(this.#items.values(), ({ element }) => element));
    const written = pending.findLast(({ key, outgoing }) => outgoing && !before.has(key));
    if (written) this.#items.get(written.key)?.element.scrollIntoView({ block: "nearest" });
  }

  /** @param {Pending} message @param {{element: HTMLElement, shows: string}} [old] */
  #item(message, old) {
    const { state, content, row } = message;
    const editor = row && this.#editors.get(row.id);
    const note = this.#note(message);
    const isRetired = !!this.#conversation.agent?.retired;
    const shows = editor ? "editor" : JSON.stringify([state, content.text, note, isRetired]);
    if (old?.shows === shows) return old;
    const files = attachmentList(content.attachments);
    if (row && editor) {
      const cancel = button("Cancel", () => this.#cancel(row.id), { look: "quiet" });
      const save = button("Save", () => this.#save(row.id, editor));
      return { shows, element: layout("queue", "Editing", [editor, files], [cancel, save]) };
    }
    const remark = note && h("small", { class: state === "refused" && "error-text" }, describeError(note));
    const actions = row && isRetired ? [] : this.#actions(message);
    return { shows, element: layout(state, LABELS[state], [h("p", {}, content.text), files, remark], actions) };
  }

  /** @param {Pending} message */
  #note({ state, outgoing, isResumable }) {
    if (outgoing) return outgoing.refusal ?? delayOf(outgoing);
    const { agent } = this.#conversation;
    const offersResume = agent && !agent.retired && !isActive(agent) && agent.status !== "completed";
    return state === "missed" && !isResumable && offersResume ? "From an earlier turn: Resume leaves it." : "";
  }

  /** @param {Pending} message @returns {Child[]} */
  #actions({ state, content, row, outgoing }) {
    const edit = (/** @type {() => unknown} */ action) => button("Edit", action, { icon: "edit", look: "bare" });
    const remove = (/** @type {() => unknown} */ action) =>
      button(state === "refused" ? "Discard" : "Withdraw", action, { icon: "close", look: "bare" });
    if (outgoing && state !== "withdrawing") {
      const takeBack = () => {
        this.#composer.restore(content);
        withdraw(outgoing);
      };
      return [edit(takeBack), remove(() => withdraw(outgoing))];
    }
    if (!row) return [];
    // A PATCH does not requeue a missed message, so it is replaced.
    const now = () =>
      state === "missed"
        ? this.#conversation.send(content, "steer", row.id)
        : this.#change("PATCH", row.id, { delivery: "steer" });
    const open = () => {
      const editor = this.#openEditor(row.id, content.text);
      this.#redraw();
      editor.focus();
      editor.setSelectionRange(editor.value.length, editor.value.length);
    };
    return [
      state !== "steer" && button("Send now", now, { icon: "up", look: "quiet" }),
      edit(open),
      remove(() => this.#change("DELETE", row.id)),
    ];
  }

  /** @param {string} method @param {string} rowId @param {object} [body] */
  #change(method, rowId, body) {
    return call(method, `api/agents/${this.#conversation.id}/messages/${rowId}`, { body });
  }

  /** @param {string} rowId @param {string} text unless an edit is stored */
  #openEditor(rowId, text) {
    const editor = h("textarea", { "aria-label": "Edit the message" }, text);
    remember(this.#editPrefix + rowId, editor);
    editor.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) this.#setAside(rowId, editor.value);
      if (!isSendKey(event)) return;
      event.preventDefault();
      this.#save(rowId, editor).catch(showError);
    });
    this.#editors.set(rowId, editor);
    return editor;
  }

  /** @param {string} rowId */
  #closeEditor(rowId) {
    localStorage.removeItem(this.#editPrefix + rowId);
    this.#editors.delete(rowId);
  }

  /** @param {string} rowId */
  #cancel(rowId) {
    this.#closeEditor(rowId);
    this.#redraw();
  }

  /** Esc is pressed by habit, so only Cancel throws an edit away. @param {string} rowId @param {string} text */
  #setAside(rowId, text) {
    const row = this.#conversation.row(rowId);
    this.#cancel(rowId);
    if (!text.trim() || (row && text.trim() === textOf(row))) return;
    this.#composer.restore({ text, attachments: [] });
    toast("The message is unchanged. Your edit is in the message box.");
  }

  /** @param {string} rowId @param {HTMLTextAreaElement} editor */
  async #save(rowId, editor) {
    const text = editor.value;
    if (lengthError(text)) throw new Error(lengthError(text));
    await this.#change("PATCH", rowId, { text });
    // What was typed while the request was under way is still to be saved.
    if (editor.value === text) this.#cancel(rowId);
  }

  /** Moves to the message box the edits of messages that no longer wait. @param {Pending[]} pending */
  #rescueEdits(pending) {
    for (const [rowId, { value: text }] of this.#editors) {
      if (pending.some(({ row }) => row?.id === rowId)) continue;
      const row = this.#conversation.row(rowId);
      if (text.trim() && (!row || text.trim() !== textOf(row))) {
        this.#composer.restore({ text, attachments: row ? attachmentsOf(row) : [] });
        toast("That message could no longer be changed. Your edit is in the message box.");
      }
      this.#closeEditor(rowId);
    }
  }
}
