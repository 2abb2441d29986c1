// The message box.

import { button, fill, h, isSendKey, remember, setValue } from "../ui/dom.js";
import { isActive, lengthError } from "../ui/format.js";
import { call } from "../server/api.js";
import { send } from "../server/outbox.js";

const ALT = /Mac|iP/.test(navigator.platform) ? "⌥" : "Alt";

export class Composer {
  #id;
  #active = false;
  #retired = false;
  #box = h("textarea", { rows: 2, "aria-label": "Message", "aria-describedby": "hint" });
  #hint = h("small", { id: "hint" });
  #stop = button("Stop", () => call("POST", `api/agents/${this.#id}/stop`), { icon: "stop", look: "quiet" });
  #queue = button("Queue", () => this.#send("queue"));
  #steer = button("Steer", () => this.#send("steer"), { look: "primary" });
  element = h(
    "div",
    { class: "composer" },
    this.#box,
    h("footer", {}, this.#hint, h("div", { class: "actions" }, this.#stop, this.#queue, this.#steer)),
  );

  /** @param {string} id */
  constructor(id) {
    this.#id = id;
    remember(`draft:${id}`, this.#box);
    this.#box.addEventListener("input", () => this.#draw());
    this.#box.addEventListener("keydown", (event) => {
      if (!isSendKey(event)) return;
      event.preventDefault();
      this.#send(event.altKey ? "queue" : "steer");
    });
    this.#draw();
  }

  /** @param {Agent} agent */
  status(agent) {
    this.#active = isActive(agent);
    this.#retired = agent.retired;
    this.#draw();
  }

  /** Adds to the draft what could not be sent or saved. @param {string} text */
  restore(text) {
    setValue(this.#box, [this.#box.value, text].filter(Boolean).join("\n\n"));
    this.focus();
  }

  focus() {
    this.#box.focus();
  }

  /** @param {Delivery} delivery */
  #send(delivery) {
    if (this.#steer.disabled) return;
    send(this.#id, this.#box.value.trim(), delivery);
    setValue(this.#box, "");
    this.focus();
  }

  #draw() {
    const text = this.#box.value.trim();
    const excess = lengthError(this.#box.value);
    // A draft stays in sight, to be copied.
    this.element.hidden = this.#retired && !text;
    this.#box.readOnly = this.#retired;
    this.#box.placeholder = this.#active ? "Steer the agent, or queue what comes next" : "Send a follow-up";
    this.#steer.disabled = this.#queue.disabled = !text || !!excess || this.#retired;
    this.#stop.hidden = this.#queue.hidden = !this.#active;
    fill(this.#steer, this.#active ? "Steer" : "Send");
    const key = (/** @type {string} */ keys, /** @type {string} */ verb, /** @type {string} */ effect) =>
      h("span", {}, h("kbd", {}, keys), h("b", {}, verb), effect);
    const keys = this.#active
      ? [key("↵", "Steer", " joins this turn"), key(`${ALT} ↵`, "Queue", " waits for its end")]
      : [key("↵", "Send", " starts a turn")];
    this.#hint.className = excess ? "error-text" : "";
    fill(this.#hint, ...(excess ? [excess] : this.#retired ? [] : keys));
  }
}
