// The message box.

import { button, fill, h, isSendKey, showError } from "../ui/dom.js";
import { isActive } from "../ui/format.js";
import { call } from "../server/api.js";
import { send } from "../server/outbox.js";
import { openDraft } from "./draft.js";

const ALT = /Mac|iP/.test(navigator.platform) ? "⌥" : "Alt";

export class Composer {
  #id;
  #active = false;
  #retired = false;
  /** @type {string | undefined} */
  #model;
  #draft;
  #box = h("textarea", { rows: 2, "aria-label": "Message", "aria-describedby": "hint" });
  #hint = h("small", { id: "hint" });
  #stop = button("Stop", () => call("POST", `api/agents/${this.#id}/stop`), { icon: "stop", look: "quiet" });
  #queue = button("Queue", () => this.#send("queue"));
  #steer = button("Steer", () => this.#send("steer"), { look: "primary" });
  element = h("div", { class: "composer" });

  /** @param {string} id */
  constructor(id) {
    this.#id = id;
    this.#draft = openDraft(`draft:${id}`, this.#box, () => this.#draw());
    const actions = h("div", { class: "actions" }, this.#stop, this.#queue, this.#steer);
    fill(this.element, this.#draft.element, this.#box, h("footer", {}, this.#draft.attachButton, this.#hint, actions));
    this.#box.addEventListener("input", () => this.#draw());
    this.#box.addEventListener("keydown", (event) => {
      if (!isSendKey(event)) return;
      event.preventDefault();
      this.#send(event.altKey ? "queue" : "steer").catch(showError);
    });
    this.#draw();
  }

  /** @param {Agent} agent */
  status(agent) {
    this.#active = isActive(agent);
    this.#retired = agent.retired;
    this.#model = agent.model;
    this.#draw();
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

  /** @param {Delivery} delivery */
  async #send(delivery) {
    if (this.#steer.disabled) return;
    this.focus();
    await this.#draft.submit(this.#model, (content) => send(this.#id, content, delivery));
  }

  #draw() {
    const text = this.#box.value.trim();
    const { isBusy, hasFiles, attachButton } = this.#draft;
    const { error, note } = this.#draft.advice(this.#model);
    // A draft stays in sight, to be copied.
    this.element.hidden = this.#retired && !text && !hasFiles;
    this.#box.readOnly = this.#retired || isBusy;
    attachButton.hidden = this.#retired;
    this.#box.placeholder = this.#active ? "Steer the agent, or queue what comes next" : "Send a follow-up";
    this.#steer.disabled = this.#queue.disabled = !text || !!error || this.#retired || isBusy;
    this.#stop.hidden = this.#queue.hidden = !this.#active;
    fill(this.#steer, this.#active ? "Steer" : "Send");
    const key = (/** @type {string} */ keys, /** @type {string} */ verb, /** @type {string} */ effect) =>
      h("span", {}, h("kbd", {}, keys), h("b", {}, verb), effect);
    const keys = this.#active
      ? [key("↵", "Steer", " joins this turn"), key(`${ALT} ↵`, "Queue", " waits for its end")]
      : [key("↵", "Send", " starts a turn")];
    this.#hint.className = error ? "error-text" : "";
    const remark = isBusy ? "It goes when its files are uploaded." : (error ?? note);
    fill(this.#hint, ...(this.#retired ? [] : remark ? [remark] : keys));
  }
}
