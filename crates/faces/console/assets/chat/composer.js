// The message box.

import { button, fill, h, isSendKey, showError } from "../ui/dom.js";
import { isActive } from "../ui/format.js";
import { call } from "../server/api.js";
import { openDraft } from "./draft.js";

const ALT = /Mac|iP/.test(navigator.platform) ? "⌥" : "Alt";

export class Composer {
  #conversation;
  #draft;
  #box = h("textarea", { rows: 2, "aria-label": "Message", "aria-describedby": "hint" });
  #hint = h("small", { id: "hint" });
  #stop = button("Stop", () => call("POST", `api/agents/${this.#conversation.id}/stop`), { icon: "stop", look: "quiet" });
  #queue = button("Queue", () => this.#send("queue"));
  #steer = button("Steer", () => this.#send("steer"), { look: "primary" });
  element = h("div", { class: "composer", tabindex: -1 });

  /** @param {import("./conversation.js").Conversation} conversation */
  constructor(conversation) {
    this.#conversation = conversation;
    this.#draft = openDraft(`draft:${conversation.id}`, this.#box, () => this.render());
    const actions = h("div", { class: "actions" }, this.#stop, this.#queue, this.#steer);
    const footer = h("footer", {}, this.#draft.attachButton, this.#hint, actions);
    fill(this.element, this.#draft.others, this.#draft.element, this.#box, footer);
    this.#box.addEventListener("input", () => this.render());
    this.#box.addEventListener("keydown", (event) => {
      if (!isSendKey(event)) return;
      event.preventDefault();
      // An Enter that is held down has pressed a button, from which the focus has come here.
      if (!event.repeat) this.#send(event.altKey ? "queue" : "steer").catch(showError);
    });
    this.render();
  }

  get text() {
    return this.#box.value;
  }

  /** Adds to the draft what could not be sent or saved. @param {Content} content */
  restore(content) {
    this.#draft.restore(content);
    this.focus();
  }

  /** Files that are dropped there are attached. @param {HTMLElement} zone */
  acceptDrops(zone) {
    this.#draft.acceptDrops(zone);
  }

  focus() {
    this.#box.focus();
  }

  /** Takes the focus from a control that has gone. On a touch screen, the box itself would bring up the keyboard. */
  catchFocus() {
    (matchMedia("(pointer: coarse)").matches ? this.element : this.#box).focus();
  }

  /** @param {Delivery} delivery */
  async #send(delivery) {
    if (this.#steer.disabled) return;
    this.focus();
    await this.#draft.submit(this.#conversation.agent?.model, (content) => this.#conversation.send(content, delivery));
  }

  render() {
    const { agent } = this.#conversation;
    const isWorking = !!agent && isActive(agent);
    const isRetired = !!agent?.retired;
    const text = this.#box.value.trim();
    const { isBusy, hasFiles, attachButton } = this.#draft;
    const { error, note } = this.#draft.advice(agent?.model);
    // A draft stays in sight, to be copied.
    this.element.hidden = isRetired && !text && !hasFiles;
    this.#box.readOnly = isRetired || isBusy;
    attachButton.hidden = isRetired;
    this.#box.placeholder = isWorking ? "Steer the agent, or queue what comes next" : "Send a follow-up";
    this.#steer.disabled = this.#queue.disabled = !text || !!error || isRetired || isBusy;
    this.#stop.hidden = this.#queue.hidden = !isWorking;
    fill(this.#steer, isWorking ? "Steer" : "Send");
    const key = (/** @type {string} */ keys, /** @type {string} */ verb, /** @type {string} */ effect) =>
      h("span", {}, h("kbd", {}, keys), h("b", {}, verb), effect);
    const keys = isWorking
      ? [key("↵", "Steer", " joins this turn"), key(`${ALT} ↵`, "Queue", " waits for its end")]
      : [key("↵", "Send", " starts a turn")];
    this.#hint.className = error ? "error-text" : "";
    const remark = isBusy ? "It goes when its files are uploaded." : (error ?? note);
    fill(this.#hint, ...(isRetired ? [] : remark ? [remark] : keys));
  }
}
