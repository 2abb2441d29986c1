// The question with which the agent waits for its user. Each choice is a button that sends it as the answer.

import { button, fill, h } from "../ui/dom.js";

export class Question {
  element = h("section", { class: "question", "aria-label": "The agent's question", "aria-live": "polite" });
  #conversation;
  #shown = "";
  #choices = h("fieldset");

  /** @param {import("./conversation.js").Conversation} conversation */
  constructor(conversation) {
    this.#conversation = conversation;
  }

  /** @param {import("./conversation.js").Pending[]} pending */
  render(pending) {
    // Any message is the answer, so the choices are off while one is on its way.
    this.#choices.disabled = pending.some(({ state }) => ["sending", "steer", "queue"].includes(state));
    const { question, turnId } = this.#conversation.agent ?? {};
    const shown = question ? JSON.stringify([turnId, question]) : "";
    if (shown === this.#shown) return;
    this.#shown = shown;
    const choice = (/** @type {string} */ text) =>
      button(text, () => this.#conversation.send({ text, attachments: [] }, "steer"));
    fill(this.#choices, ...(question?.choices ?? []).map(choice));
    fill(this.element, question && h("p", {}, question.text), question?.choices && this.#choices);
  }
}
