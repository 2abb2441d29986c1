// The line under an agent's header that says whose fork it is, or which attempt.

import { call } from "../server/api.js";
import { fill, h, icon } from "../ui/dom.js";

/** @param {AbortSignal} signal */
export function originLine(signal) {
  const element = h("p", { class: "origin", hidden: true });

  /** @param {Agent} agent */
  const show = ({ id, attempt, forkOf }) => {
    if (!element.hidden) return;
    if (attempt) {
      const compare = h("a", { href: `#/agents/${id}/attempts` }, "Compare the attempts");
      fill(element, icon("fork"), `Attempt ${attempt.number} of ${attempt.of}.`, compare);
    } else if (forkOf) {
      const parent = h("a", { class: "clipped", href: `#/agents/${forkOf.id}` }, forkOf.id.slice(0, 8));
      fill(element, icon("fork"), "Fork of ", parent, ` at checkpoint ${forkOf.checkpoint}`);
      call("GET", `api/agents/${forkOf.id}`, { signal }).then(
        ({ agent }) => (parent.textContent = agent.title),
        (error) => error.slug === "not-found" && parent.replaceWith("an erased agent"),
      );
    }
    element.hidden = !attempt && !forkOf;
  };
  return { element, show };
}
