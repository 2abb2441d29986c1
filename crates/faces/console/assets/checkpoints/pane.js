// All of an agent's checkpoints, newest first, including those that a rewind has left behind.

import { coalesce } from "../server/api.js";
import { PAGE_CHECKPOINTS, checkpointsBefore, checkpointsSince } from "../server/checkpoints.js";
import { button, describeError, fill, h } from "../ui/dom.js";
import { escapeName } from "../ui/format.js";
import { stepView } from "./step.js";

const READ_GAP_MILLISECONDS = 250;

/** The time of day, or the date if that is not today. @param {Date} date */
function timeOf(date) {
  const isToday = date.toDateString() === new Date().toDateString();
  return h("small", { title: date.toLocaleString() }, isToday ? date.toLocaleTimeString() : date.toLocaleDateString());
}

/** @param {string} id @param {import("./actions.js").Actions} actions @param {AbortSignal} signal @returns {Pane} */
export function checkpointsPane(id, actions, signal) {
  const note = h("p", { class: "clipped", role: "status" }, "Reading…");
  const list = h("ol", { class: "checkpoints" });
  /** Oldest first. @type {{number: number, element: HTMLElement}[]} */
  let items = [];
  /** The agent's newest checkpoint. -1 stands for none. */
  let newest = -1;

  /** @param {Checkpoint} checkpoint */
  const item = (checkpoint) => {
    const { number, label, kind, createdAt, inConversation } = checkpoint;
    const takeBack = () => actions.rewind(checkpoint);
    const heading = h(
      "div",
      { class: "heading" },
      h("span", { class: "clipped", title: label }, escapeName(label)),
      !inConversation && h("span", { class: "tag" }, "rewound"),
      timeOf(new Date(createdAt)),
    );
    const undo = kind === "before-rewind" && button("Take the rewind back", takeBack, { look: "take-back needs-live" });
    return { number, element: h("li", {}, heading, undo, stepView(id, checkpoint, actions, signal)) };
  };

  const draw = () => {
    fill(list, ...items.map(({ element }) => element).reverse());
    fill(note, items.length ? h("b", {}, "Checkpoints, newest first") : "No checkpoints yet.");
  };

  const showOlder = async () => {
    const oldest = items[0];
    const found = await checkpointsBefore(id, oldest.number, signal);
    // A rewind has replaced the list meanwhile.
    if (items[0] !== oldest) return;
    items.unshift(...found.map(item));
    older.hidden = found.length < PAGE_CHECKPOINTS;
    draw();
  };
  const older = button("Show older checkpoints", showOlder, { look: "quiet earlier" });
  older.hidden = true;

  const read = async () => {
    const last = items.at(-1)?.number;
    if (newest <= (last ?? -1)) return draw();
    const added = last !== undefined && (await checkpointsSince(id, last, signal));
    if (added) items.push(...added.map(item));
    else {
      items = (await checkpointsBefore(id, newest + 1, signal)).map(item);
      older.hidden = items.length < PAGE_CHECKPOINTS;
    }
    const hadFocus = list.contains(document.activeElement);
    draw();
    if (hadFocus && !list.contains(document.activeElement)) list.querySelector("button")?.focus();
  };
  const showFailure = (/** @type {unknown} */ error) =>
    fill(note, h("span", { class: "error-text", title: describeError(error) }, describeError(error)));
  const update = coalesce(() => read().catch(showFailure), READ_GAP_MILLISECONDS, signal);

  /** @param {Agent} [agent] */
  const refresh = (agent) => {
    if (!agent) return;
    newest = agent.checkpoint ?? -1;
    update();
  };
  return { element: h("div", {}, h("header", {}, note), h("div", { class: "body" }, list, older)), refresh };
}
