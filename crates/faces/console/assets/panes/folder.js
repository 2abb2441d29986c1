// One folder of the tree. Its entries are on the page only while it is unfolded.

import { button, fill, h, icon } from "../ui/dom.js";
import { count, escapeName, size } from "../ui/format.js";

const PAGE_ENTRIES = 500;
const order = new Intl.Collator("en", { numeric: true });

/** @typedef {import("../server/tree.js").Entry} Entry */
/** @typedef {object} Choices
 * @property {(path: string[]) => void} onFile
 * @property {(path: string[]) => void} onFolder
 * @property {(event: DragEvent, folder: string[]) => void} onDrop */
/** @typedef {{element: HTMLElement, show: (entry: Entry) => void}} View */

/** @param {string[]} path @param {Choices} choices @returns {View} */
export function folderView(path, choices) {
  const element = h("div", { class: "entries" });
  /** @type {Map<string, View>} */
  let views = new Map();
  let shownMax = PAGE_ENTRIES;

  /** @param {Entry} folder */
  const show = (folder) => {
    const entries = [...(folder.children?.values() ?? [])];
    entries.sort((a, b) => Number(!a.children) - Number(!b.children) || order.compare(a.name, b.name));
    const before = views;
    views = new Map();
    for (const entry of entries.slice(0, shownMax)) {
      const key = entry.children ? `${entry.name}/` : entry.name;
      const view = before.get(key) ?? (entry.children ? subfolder : file)([...path, entry.name], choices);
      view.show(entry);
      views.set(key, view);
    }
    const more = () => ((shownMax += PAGE_ENTRIES), show(folder));
    const left = entries.length - shownMax;
    const last =
      left > 0 ? button(count(left, "more file"), more, { look: "quiet" }) : !entries.length && h("small", {}, "Empty");
    fill(element, ...[...views.values()].map((view) => view.element), last);
  };
  return { element, show };
}

/** @param {string[]} path */
function name(path) {
  return h("span", { class: "clipped" }, escapeName(path.at(-1) ?? ""));
}

/** @param {string[]} path @param {Choices} choices @returns {View} */
function subfolder(path, choices) {
  const inside = folderView(path, choices);
  /** @type {Entry} */
  let newest;
  /** @param {Entry} entry */
  const show = (entry) => {
    newest = entry;
    if (element.open) inside.show(entry);
  };
  const ontoggle = () => {
    choices.onFolder(element.open ? path : path.slice(0, -1));
    show(newest);
  };
  const element = h(
    "details",
    { ontoggle, ondrop: (event) => choices.onDrop(event, path) },
    h("summary", { class: "entry" }, icon("folder"), name(path)),
    inside.element,
  );
  return { element, show };
}

/** @param {string[]} path @param {Choices} choices @returns {View} */
function file(path, choices) {
  const detail = h("small", { class: "clipped" });
  const element = h(
    "button",
    { class: "entry", onclick: () => choices.onFile(path) },
    icon("file"),
    name(path),
    detail,
  );
  /** @param {Entry} entry */
  const show = ({ target, size: bytes }) => {
    const text = target ? `→ /${escapeName(target.join("/"))}` : size(bytes ?? 0);
    if (detail.textContent !== text) detail.textContent = text;
  };
  return { element, show };
}
