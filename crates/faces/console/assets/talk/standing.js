// Says why an agent is not at work, or cannot be heard, and offers the way on.

import { button, cause, fill, h } from "../page/dom.js";
import { count } from "../page/words.js";
import { call } from "../server/api.js";

/** @type {Record<string, string>} */
const FAILURES = {
  model: "The model could not answer.",
  sandbox: "The sandbox failed.",
  repository: "The repository could not be used.",
  budget: "The budget is used up.",
};

/** `explained` says that the transcript has the failure's message.
 * @typedef {{agent?: Agent, explained: boolean, missed: number, connected: boolean}} Facts */

export class Standing {
  element = h("div", { class: "standing", role: "status" });
  /** @type {Facts} */
  #facts = { explained: false, missed: 0, connected: true };
  #resume;
  #fresh = h("a", { class: "button", href: "#/new" }, "New agent");
  #words = h("p");

  /** @param {string} id */
  constructor(id) {
    this.#resume = button("Resume", () => call("POST", `api/agents/${id}/resume`), { icon: "retry" });
  }

  /** @param {Partial<Facts>} facts */
  set(facts) {
    const before = JSON.stringify(this.#facts);
    if (JSON.stringify(Object.assign(this.#facts, facts)) === before) return;
    const [tone, heading, detail, action] = this.#say() ?? [];
    this.element.dataset.tone = tone;
    fill(this.#words, h("b", {}, heading), " ", detail);
    fill(this.element, heading && this.#words, action);
  }

  /** @returns {[tone: string, heading: string, detail: string, action?: HTMLElement] | undefined} */
  #say() {
    const { agent, explained, missed, connected } = this.#facts;
    if (!connected) return ["warning", "Reconnecting…", "What you send is kept, and goes out when the server is back."];
    const failure = agent?.failure && (FAILURES[agent.failure.reason] ?? "The turn failed.");
    const why = agent?.failure && !explained ? `${cause(agent.failure.message).trim()}\n` : "";
    const tone = failure ? "bad" : "plain";
    if (agent?.retired) {
      return [tone, failure ?? "Retired.", `${why}This agent takes no more messages.`, this.#fresh];
    }
    if (!failure && agent?.status !== "cancelled") return undefined;
    const way = missed ? `${count(missed, "message")} did not reach the agent.` : "Resume the turn, or send a message.";
    return [tone, failure ?? "Stopped.", why + way, this.#resume];
  }
}
