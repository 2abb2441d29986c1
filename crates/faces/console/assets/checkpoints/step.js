// One checkpoint: what it changed, and the buttons that rewind to it and fork from it.

import { Patch } from "../panes/patch.js";
import { button, h } from "../ui/dom.js";
import { count, size } from "../ui/format.js";

const NO_DIFF = "The changes are all outside the diff: in ignored files, in .git, or outside /workspace.";

/** @param {string} id the agent's @param {Checkpoint} checkpoint @param {import("./actions.js").Actions} actions
 * @param {AbortSignal} signal */
export function stepView(id, checkpoint, actions, signal) {
  const { number, parent, changedFiles, leftOutBytes } = checkpoint;
  /** Read when it is first unfolded. @type {Patch | undefined} */
  let patch;
  const toggle = () => {
    const opening = changes.ariaExpanded !== "true";
    changes.ariaExpanded = `${opening}`;
    if (!patch) element.append((patch = new Patch(NO_DIFF)).element);
    patch.element.hidden = !opening;
    if (opening && !patch.isLoaded) patch.load(`api/agents/${id}/diff?from=${parent}&to=${number}`, signal);
  };
  const changes = button(`${count(changedFiles, "file")} changed`, toggle, { icon: "changes", look: "quiet expand" });
  changes.ariaExpanded = "false";
  const leftOut = leftOutBytes && `${size(leftOutBytes)} of ignored files left out`;
  const bar = h(
    "div",
    { class: "step-bar" },
    h("small", { title: `Checkpoint ${number}` }, `#${number}`),
    parent !== undefined && (changedFiles > 0 ? changes : h("small", {}, "No changes")),
    !!leftOut && h("small", { title: "A rewind to this checkpoint removes them" }, leftOut),
    h(
      "div",
      { class: "actions" },
      button("Rewind to here", () => actions.rewind(checkpoint), { icon: "rewind", look: "quiet needs-live" }),
      button("Fork from here", () => actions.fork(checkpoint), { icon: "fork", look: "quiet" }),
    ),
  );
  const element = h("div", { class: "step", role: "group", "aria-label": `Checkpoint ${number}` }, bar);
  return element;
}
