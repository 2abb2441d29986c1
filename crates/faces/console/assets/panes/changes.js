// The diff of all the agent's work.

import { coalesce, received, request } from "../server/api.js";
import { button, h, save } from "../ui/dom.js";
import { Patch } from "./patch.js";

/** The pause between two reads, since each one computes the whole diff. */
const READ_GAP_MILLISECONDS = 2000;

/** @param {string} id @param {AbortSignal} signal @returns {Pane} */
export function changesPane(id, signal) {
  const path = `api/agents/${id}/diff`;
  const patch = new Patch("No changes yet. All that the agent adds, edits or removes shows here.");
  const refresh = coalesce(() => patch.load(path, signal), READ_GAP_MILLISECONDS, signal);
  refresh();

  const download = async () => {
    const response = await request("GET", path, { signal });
    save(`towline-${id.slice(0, 8)}.patch`, await received(response.blob(), signal));
  };
  const header = h(
    "header",
    {},
    patch.total,
    button("Refresh", refresh, { icon: "retry", look: "bare" }),
    button("Patch", download, { icon: "download" }),
  );
  return { element: h("div", {}, header, h("div", { class: "body" }, patch.element)), refresh };
}
