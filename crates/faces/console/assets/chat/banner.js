// The banner above the message box: why the agent has stopped or the connection is lost, and what to do next.

import { button, describeError, fill, h } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { call } from "../server/api.js";

/** @type {Record<string, string>} */
const FAILURES = {
  model: "The model could not answer.",
  sandbox: "The sandbox failed.",
  repository: "The repository could not be used.",
  budget: "The budget is used up.",
};

/** `explained` says that the transcript has the failure's message.
 * @typedef {{agent?: Agent, explained: boolean, missed: number, connected: boolean}} State */

export class Banner {
  element = h("div", { class: "banner", role: "status" });
  /** @type {State} */
  #state = { explained: false, missed: 0, connected: true };
  #resume;
  #newAgent = h("a", { class: "button", href: "#/new" }, "New agent");
  #text = h("p");

  /** @param {string} id */
  constructor(id) {
    this.#resume = button("Resume", () => call("POST", `api/agents/${id}/resume`), { icon: "retry" });
  }

  /** @param {Partial<State>} state */
  set(state) {
    const before = JSON.stringify(this.#state);
    if (JSON.stringify(Object.assign(this.#state, state)) === before) return;
    const [tone, heading, detail, action] = this.#content() ?? [];
    this.element.dataset.tone = tone;
    fill(this.#text, h("b", {}, heading), " ", detail);
    fill(this.element, heading && this.#text, action);
  }

  /** @returns {[tone: string, heading: string, detail: string, action?: HTMLElement] | undefined} */
  #content() {
    const { agent, explained, missed, connected } = this.#state;
    if (!connected) return ["warning", "Reconnecting…", "What you send is kept, and goes out when the server is back."];
    const failure = agent?.failure && (FAILURES[agent.failure.reason] ?? "The turn failed.");
    const why = agent?.failure && !explained ? `${describeError(agent.failure.message).trim()}\n` : "";
    const tone = failure ? "bad" : "plain";
    if (agent?.retired) {
      return [tone, failure ?? "Retired.", `${why}This agent takes no more messages.`, this.#newAgent];
    }
    if (!failure && agent?.status !== "cancelled") return undefined;
    const advice = missed
      ? `${count(missed, "message")} did not reach the agent.`
      : "Resume the turn, or send a message.";
    return [tone, failure ?? "Stopped.", why + advice, this.#resume];
  }
}
