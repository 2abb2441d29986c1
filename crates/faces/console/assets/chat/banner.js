// The banner above the message box: why the agent has stopped or the connection is lost, and what to do next.

import { button, describeError, fill, h } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { call } from "../server/api.js";
import { terminalLines } from "./terminal.js";

/** @type {Record<string, string>} */
const FAILURES = {
  model: "The model could not answer.",
  sandbox: "The sandbox failed.",
  repository: "The repository could not be used.",
  budget: "The budget is used up.",
};

/** @typedef {{tone: string, heading: string, detail: string, output?: string, action?: HTMLElement}} Wording */

export class Banner {
  element = h("div", { class: "banner", role: "status" });
  #conversation;
  #shown = "";
  #resume;
  #newAgent = h("a", { class: "button", href: "#/new" }, "New agent");

  /** @param {import("./conversation.js").Conversation} conversation */
  constructor(conversation) {
    this.#conversation = conversation;
    this.#resume = button("Resume", () => call("POST", `api/agents/${conversation.id}/resume`), { icon: "retry" });
  }

  /** @param {Row[]} placed */
  render(placed) {
    const isExplained = placed.at(-1)?.parts.at(-1)?.data?.kind === "failure";
    const { tone, heading, detail, output, action } = this.#wording(isExplained) ?? {};
    const shown = JSON.stringify([heading, detail, output]);
    if (shown === this.#shown) return;
    this.#shown = shown;
    this.element.dataset.tone = tone;
    const printed = output && h("pre", { tabindex: 0, role: "group", "aria-label": "The end of its output" }, output);
    fill(this.element, heading && h("p", {}, h("b", {}, heading), " ", detail), action, printed);
  }

  /** @param {boolean} isExplained the transcript has the failure's message @returns {Wording | undefined} */
  #wording(isExplained) {
    const { agent, isConnected } = this.#conversation;
    if (!isConnected) {
      const detail = "What you send is kept, and goes out when the server is back.";
      return { tone: "warning", heading: "Reconnecting…", detail };
    }
    const failure = agent?.failure && (FAILURES[agent.failure.reason] ?? "The turn failed.");
    // A command that has failed is named in the first line, and its output follows.
    const [cause, ...lines] = agent?.failure && !isExplained ? terminalLines(agent.failure.message) : [];
    const why = cause ? `${describeError(cause)}\n` : "";
    const shared = { tone: failure ? "bad" : "plain", output: lines.join("\n") };
    if (agent?.retired) {
      const detail = `${why}This agent takes no more messages.`;
      return { ...shared, heading: failure ?? "Retired.", detail, action: this.#newAgent };
    }
    if (!failure && agent?.status !== "cancelled") return undefined;
    const missed = agent?.resumable;
    const advice = missed
      ? `${count(missed, "message")} did not reach the agent. Resume sends ${missed === 1 ? "it" : "them"}.`
      : "Resume the turn, or send a message.";
    return { ...shared, heading: failure ?? "Stopped.", detail: why + advice, action: this.#resume };
  }
}
