// One folder of the tree. Its entries are on the page only while it is unfolded.

import { showName } from "../server/bytes.js";
import { button, fill, h, icon } from "../ui/dom.js";
import { count, size } from "../ui/format.js";

const PAGE_ENTRIES = 500;
const order = new Intl.Collator("en", { numeric: true });

/** @typedef {import("../server/tree.js").Entry} Entry */
/** @typedef {object} Choices
 * @property {import("./listing.js").Listing} listing
 * @property {(path: string[]) => void} onFile
 * @property {(path: string[]) => void} onFolder
 * @property {(event: DragEvent, folder: string[]) => void} onDrop */
/** @typedef {{element: HTMLElement, show: (entry: Entry) => void}} View */

/** @param {string[]} path @param {Choices} choices */
export function folderView(path, choices) {
  const element = h("div", { class: "entries", ondrop: (event) => choices.onDrop(event, path) });
  /** @type {Map<string, View>} */
  let views = new Map();
  let shownMax = PAGE_ENTRIES;

  /** @param {Entry} entry */
  const isFolder = ({ name, children, target }) => !!(target ? choices.listing.find([...path, name])?.children : children);

  const show = () => {
    const { entries, note } = choices.listing.contents(path);
    const folders = new Set(entries.filter(isFolder));
    const sorted = entries.toSorted(
      (a, b) => Number(folders.has(b)) - Number(folders.has(a)) || order.compare(a.name, b.name),
    );
    const before = views;
    views = new Map();
    for (const entry of sorted.slice(0, shownMax)) {
      const key = folders.has(entry) ? `${entry.name}/` : entry.name;
      const view = before.get(key) ?? (folders.has(entry) ? subfolder : file)([...path, entry.name], choices);
      view.show(entry);
      views.set(key, view);
    }
    const more = () => {
      shownMax += PAGE_ENTRIES;
      show();
    };
    const left = entries.length - shownMax;
    const remark = note ?? (!entries.length && "Empty");
    fill(
      element,
      ...[...views.values()].map((view) => view.element),
      left > 0 && button(count(left, "more file"), more, { look: "quiet" }),
      remark && h("small", {}, remark),
    );
  };
  return { element, show };
}

/** An entry's name, and beside it its size or where it leads. @param {string[]} path */
function label(path) {
  const detail = h("small", { class: "clipped" });
  /** @param {Entry} entry */
  const show = ({ target, children, size: bytes }) => {
    const text = target ? `→ /${showName(target.join("/"))}` : children ? "" : size(bytes ?? 0);
    if (detail.textContent !== text) detail.textContent = text;
  };
  return { parts: [h("span", { class: "clipped" }, showName(path.at(-1) ?? "")), detail], show };
}

/** A folder, or a link to one. @param {string[]} path @param {Choices} choices @returns {View} */
function subfolder(path, choices) {
  const inside = folderView(path, choices);
  const name = label(path);
  const ontoggle = () => {
    choices.onFolder(element.open ? path : path.slice(0, -1));
    if (element.open) inside.show();
  };
  const element = h(
    "details",
    { ontoggle, ondrop: (event) => choices.onDrop(event, path) },
    h("summary", { class: "entry" }, icon("folder"), ...name.parts),
    inside.element,
  );
  /** @param {Entry} entry */
  const show = (entry) => {
    name.show(entry);
    if (element.open) inside.show();
  };
  return { element, show };
}

/** @param {string[]} path @param {Choices} choices @returns {View} */
function file(path, choices) {
  const { parts, show } = label(path);
  return { element: h("button", { class: "entry", onclick: () => choices.onFile(path) }, icon("file"), ...parts), show };
}
