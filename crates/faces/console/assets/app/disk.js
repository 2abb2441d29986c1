// What the account takes of the server's disk, and freeing what is unused.

import { call } from "../server/api.js";
import { ask, pageSignal } from "../ui/dialog.js";
import { h, toast } from "../ui/dom.js";
import { size } from "../ui/format.js";

/** @typedef {{count: number, bytes: number, unusedCount: number, unusedBytes: number}} Share
 * @typedef {{agents: Share, checkpointBytes: number, dependencies: Share, prepared: Share, images: Share}} Usage */

export async function showDisk() {
  const signal = pageSignal();
  /** @type {Usage} */
  const usage = await call("GET", "api/disk", { signal });
  /** @param {string} name @param {Partial<Share> & {bytes: number}} share */
  const row = (name, { count, bytes, unusedCount, unusedBytes }) => {
    const cells = [`${count ?? ""}`, size(bytes), unusedCount ? size(unusedBytes ?? 0) : ""];
    return h("tr", {}, h("th", { scope: "row" }, name), ...cells.map((text) => h("td", {}, text)));
  };
  const table = h(
    "table",
    { class: "disk" },
    h("tr", {}, ...["What", "Count", "Size", "Unused"].map((name) => h("th", { scope: "col" }, name))),
    row("Agents", usage.agents),
    row("Checkpoints", { bytes: usage.checkpointBytes }),
    row("Dependency snapshots", usage.dependencies),
    row("Prepared environments", usage.prepared),
    row("Images", usage.images),
  );
  const action = async () => {
    /** @type {Usage} */
    const { dependencies, prepared, images } = await call("POST", "api/disk/prune");
    const freed = [dependencies, prepared, images].filter((share) => share.unusedCount);
    const bytes = freed.reduce((sum, share) => sum + share.unusedBytes, 0);
    toast(freed.length ? `Removed ${size(bytes)} that no agent used.` : "Nothing is unused.");
  };
  const effect = h("p", {}, "A prune frees what is unused. It erases no agent.");
  return ask({ title: "Disk", verb: "Prune", action, signal }, table, effect);
}
