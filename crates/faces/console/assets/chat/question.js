// The question with which the agent waits for its user. Each choice is a button that sends it as the answer.

import { button, fill, h } from "../ui/dom.js";
import { send, unsent } from "../server/outbox.js";

export class Question {
  element = h("section", { class: "question", "aria-label": "The agent's question", "aria-live": "polite" });
  #id;
  #composer;
  #shown = "";
  #isAnswered = false;
  #choices = h("fieldset");

  /** @param {string} id @param {import("./composer.js").Composer} composer */
  constructor(id, composer) {
    this.#id = id;
    this.#composer = composer;
  }

  /** @param {Agent} agent */
  status({ question, turnId }) {
    const shown = question ? JSON.stringify([turnId, question]) : "";
    if (shown === this.#shown) return;
    this.#shown = shown;
    this.#isAnswered = false;
    fill(this.#choices, ...(question?.choices ?? []).map((choice) => button(choice, () => this.#answer(choice))));
    fill(this.element, question && h("p", {}, question.text), question?.choices && this.#choices);
    this.outboxChanged();
  }

  /** The choices are off from the first answer until the server has taken or refused it, so that only one is sent. */
  outboxChanged() {
    const outgoing = unsent(this.#id);
    const isSending = outgoing.some(({ refusal }) => !refusal);
    if (!isSending && outgoing.length) this.#isAnswered = false;
    this.#choices.disabled = this.#isAnswered || isSending;
  }

  /** @param {string} text */
  #answer(text) {
    send(this.#id, { text, attachments: [] }, "steer");
    this.#isAnswered = true;
    // On a touch screen, that would bring up the keyboard.
    if (!matchMedia("(pointer: coarse)").matches) this.#composer.focus();
  }
}
