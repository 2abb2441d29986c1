// The numbers of added and removed lines.

import { h } from "../ui/dom.js";

/** @param {{added: number, removed: number}[]} files */
export function lineCounts(files) {
  const added = files.reduce((lines, file) => lines + file.added, 0);
  const removed = files.reduce((lines, file) => lines + file.removed, 0);
  return h(
    "small",
    { class: "line-counts" },
    added > 0 && h("span", { class: "plus" }, `+${added.toLocaleString("en")}`),
    removed > 0 && h("span", { class: "minus" }, `−${removed.toLocaleString("en")}`),
  );
}
