// The model's plan: as a checklist, and the newest one kept in view while the agent works.

import { fill, h, icon } from "../ui/dom.js";
import { isActive } from "../ui/format.js";

/** @typedef {{text: string, status?: string}} Step */

/** `undefined` for any other call. An MCP tool may have the same name, and other arguments.
 * @param {Part} part @returns {Step[] | undefined} */
export function planOf({ type, input }) {
  const steps = type === "tool-plan" && input?.steps;
  return Array.isArray(steps) && steps.every((step) => typeof step?.text === "string") ? steps : undefined;
}

const isDone = (/** @type {Step} */ { status }) => status === "completed";
const isCurrent = (/** @type {Step} */ { status }) => status === "in_progress";

/** @param {Step[]} steps */
export function planProgress(steps) {
  return `${steps.filter(isDone).length} of ${steps.length} done`;
}

/** @param {Step[]} steps */
export function checklist(steps) {
  const item = (/** @type {Step} */ step) => {
    const [look, label] = isDone(step)
      ? ["done", "Done"]
      : isCurrent(step)
        ? ["current", "In progress"]
        : ["", "To do"];
    const mark = h("span", { class: "mark", role: "img", "aria-label": label }, isDone(step) && icon("check"));
    return h("li", { class: look }, mark, step.text);
  };
  return h("ol", { class: "checklist" }, ...steps.map(item));
}

export class PinnedPlan {
  #shown = "";
  #summary = h("summary");
  /** A phone has no room for more than the current step, until the user asks. */
  element = h("details", { class: "plan", hidden: true, open: matchMedia("(width >= 760px)").matches }, this.#summary);

  /** @param {Row[]} placed @param {Agent | undefined} agent */
  render(placed, agent) {
    const isPlan = (/** @type {Part} */ part) => part.state === "output-available" && planOf(part);
    const row = placed.findLast(({ parts }) => parts.some(isPlan));
    const last = row?.parts.findLast(isPlan);
    const steps = (last && planOf(last)) ?? [];
    // A plan that an earlier turn finished says nothing about this one.
    const isPast = steps.every(isDone) && row?.metadata.turnId !== agent?.turnId;
    this.element.hidden = !agent || !isActive(agent) || !steps.length || isPast;
    if (JSON.stringify(steps) === this.#shown) return;
    this.#shown = JSON.stringify(steps);
    const current = h("span", { class: "clipped" }, steps.find(isCurrent)?.text);
    fill(this.#summary, h("b", {}, "Plan"), current, h("small", {}, planProgress(steps)));
    const list = checklist(steps);
    fill(this.element, this.#summary, list);
    list.scrollTop = /** @type {HTMLElement | null} */ (list.querySelector(".current"))?.offsetTop ?? 0;
  }
}
