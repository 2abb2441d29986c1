// The page for an address that has only the start of an agent's id, as the command line prints it.

import { readPages } from "../server/agents.js";
import { retry } from "../server/api.js";
import { describeError, fill, h } from "../ui/dom.js";

/** Goes on to the agent if just one matches.
 * @param {string} prefix @param {string} rest what follows the id in the address @param {AbortSignal} signal */
export function shortIdPage(prefix, rest, signal) {
  const content = h("div", { class: "empty" }, h("h1", {}, "Looking for the agent…"));
  const address = (/** @type {Agent} */ { id }) => `#/agents/${id}${rest}`;
  /** @param {string} heading @param {Child[]} details */
  const say = (heading, ...details) => {
    const back = h("a", { class: "button", href: "#/" }, "Back to the list");
    fill(content, h("h1", {}, heading), ...details.map((detail) => h("p", {}, detail)), back);
  };
  retry(() => readPages({ prefix }, 1, signal)).then(
    ({ agents, next }) => {
      if (signal.aborted) return;
      if (agents.length === 1) return location.replace(address(agents[0]));
      if (!agents.length) return say("This agent cannot be shown", `No agent's id begins with ${prefix}.`);
      const links = agents.map((agent) => h("a", { href: address(agent) }, `${agent.id.slice(0, 8)} ${agent.title}`));
      say(`Several ids begin with ${prefix}`, ...links, next && "There are more. Give more of the id.");
    },
    (error) => say("This agent cannot be shown", describeError(error)),
  );
  return h("main", { class: "centred" }, content);
}
