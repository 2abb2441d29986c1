// The changed files as a tree, with their counts. Only the rows of unfolded folders are on the page.

import { showName } from "../server/bytes.js";
import { button, fill, h, icon } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { lineCounts } from "./counts.js";
import { pathOf } from "./diff.js";

/** A folder with more files starts folded. */
const UNFOLDED_FILES_MAX = 100;
const PAGE_ROWS = 300;

/** @typedef {import("./diff.js").ChangedFile} ChangedFile */
/** `files` has all that are beneath a folder, or the one file.
 * @typedef {{key: string, name: string, level: number, files: ChangedFile[], isFolder: boolean}} Item */

/** The name of the next folder in a file's path, with its slash. @param {ChangedFile} file @param {string} prefix */
function folderUnder(file, prefix) {
  const path = pathOf(file);
  const slash = path.indexOf("/", prefix.length);
  return slash < 0 ? "" : path.slice(prefix.length, slash + 1);
}

/** What is directly under `prefix`, in the order of the diff. Folders that hold only one folder share a row.
 * @param {ChangedFile[]} all @param {string} prefix @param {number} level @returns {Item[]} */
function itemsOf(all, prefix, level) {
  return [...Map.groupBy(all, (file) => folderUnder(file, prefix) || file)].map(([group, files]) => {
    if (typeof group !== "string") {
      const name = pathOf(group).slice(prefix.length);
      return { key: `${group.stat.path}\0${group.twin}`, name, level, files, isFolder: false };
    }
    let key = prefix + group;
    const holdsAll = (/** @type {string} */ name) => name && files.every((file) => pathOf(file).startsWith(key + name));
    while (holdsAll(folderUnder(files[0], key))) key += folderUnder(files[0], key);
    return { key, name: key.slice(prefix.length, -1), level, files, isFolder: true };
  });
}

export class FileTree {
  #tree = h("div", { role: "tree", "aria-label": "Changed files" });
  #more = button("Show more", () => this.#showMore(), { look: "quiet" });
  element = h("div", { class: "branches" }, this.#tree, this.#more);
  /** @type {ChangedFile[]} */
  #files = [];
  /** How many comments each path has. @type {Map<string, number>} */
  #comments = new Map();
  /** What the user has folded or unfolded. @type {Map<string, boolean>} */
  #unfolded = new Map();
  /** In their order, by key. @type {Map<string, {item: Item, element: HTMLElement, label: string}>} */
  #rows = new Map();
  #rowsMax = PAGE_ROWS;
  /** @type {ChangedFile | undefined} */
  #current;
  #onChoose;

  /** @param {(file: ChangedFile) => void} onChoose */
  constructor(onChoose) {
    this.#onChoose = onChoose;
    this.#tree.addEventListener("keydown", (event) => this.#key(event));
    this.#draw();
  }

  /** @param {ChangedFile[]} files @param {string[]} commented the path of each comment */
  show(files, commented) {
    this.#files = files;
    this.#comments = new Map([...Map.groupBy(commented, (path) => path)].map(([path, all]) => [path, all.length]));
    this.#draw();
  }

  /** Marks the file that is being read, or the folded folder that has it. @param {ChangedFile | undefined} file */
  mark(file) {
    const hasMoved = file !== this.#current;
    this.#current = file;
    const rows = [...this.#rows.values()];
    const marked = rows.findLast(({ item }) => file && item.files.includes(file));
    const stop = rows.find(({ element }) => element === document.activeElement) ?? marked ?? rows[0];
    for (const row of rows) {
      row.element.ariaSelected = `${row === marked}`;
      row.element.tabIndex = row === stop ? 0 : -1;
    }
    if (hasMoved) marked?.element.scrollIntoView({ block: "nearest" });
  }

  /** @param {Item} item */
  #isOpen({ key, files, isFolder }) {
    return isFolder && (this.#unfolded.get(key) ?? files.length <= UNFOLDED_FILES_MAX);
  }

  #showMore() {
    this.#rowsMax += PAGE_ROWS;
    this.#draw();
  }

  #draw() {
    /** @type {(item: Item) => Item[]} */
    const unfold = (item) =>
      this.#isOpen(item) ? [item, ...itemsOf(item.files, item.key, item.level + 1).flatMap(unfold)] : [item];
    const items = itemsOf(this.#files, "", 1).flatMap(unfold);
    this.#rows = new Map(items.slice(0, this.#rowsMax).map((item) => [item.key, this.#row(item)]));
    fill(this.#tree, ...[...this.#rows.values()].map(({ element }) => element));
    this.#tree.hidden = !items.length;
    this.#more.hidden = items.length <= this.#rowsMax;
    fill(this.#more, `Show more (${count(items.length - this.#rowsMax, "row")} left)`);
    this.mark(this.#current);
  }

  /** A row keeps its element, and so the focus. @param {Item} item */
  #row(item) {
    const { key, name, level, files, isFolder } = item;
    const last = this.#rows.get(key);
    const element = last?.element ?? h("div", { role: "treeitem", onclick: () => this.#choose(key) });
    const isOpen = this.#isOpen(item);
    const comments = isOpen ? 0 : files.reduce((sum, file) => sum + (this.#comments.get(pathOf(file)) ?? 0), 0);
    const parts = [
      icon(isFolder ? "folder" : "file"),
      h("span", { class: "clipped", title: showName(name) }, showName(name)),
      isFolder && !isOpen && h("small", {}, count(files.length, "file")),
      comments > 0 && h("small", { class: "remarks", title: count(comments, "comment") }, icon("comment"), `${comments}`),
      !isFolder && files[0].stat.binary && h("small", { class: "line-counts" }, "binary"),
      !isOpen && (isFolder || !files[0].stat.binary) && lineCounts(files.map(({ stat }) => stat)),
    ];
    const label = parts.map((part) => part && part.textContent).join("\0");
    if (label !== last?.label) fill(element, ...parts);
    element.ariaLevel = `${level}`;
    element.ariaExpanded = isFolder ? `${isOpen}` : null;
    element.style.setProperty("--level", `${level}`);
    return { item, element, label };
  }

  /** @param {string} key */
  #choose(key) {
    const item = this.#rows.get(key)?.item;
    if (!item?.isFolder) return item && this.#onChoose(item.files[0]);
    this.#unfolded.set(key, !this.#isOpen(item));
    this.#draw();
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    const rows = [...this.#rows.values()];
    const at = rows.findIndex(({ element }) => element === event.target);
    if (at < 0 || event.ctrlKey || event.altKey || event.metaKey) return;
    const { item } = rows[at];
    const go = (/** @type {number} */ to) => rows[to]?.element.focus();
    const choose = () => this.#choose(item.key);
    const parent = rows.slice(0, at).findLastIndex((row) => row.item.level < item.level);
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowUp: () => go(at - 1),
      ArrowDown: () => go(at + 1),
      Home: () => go(0),
      End: () => go(rows.length - 1),
      ArrowLeft: () => (this.#isOpen(item) ? choose() : go(parent)),
      ArrowRight: () => item.isFolder && (this.#isOpen(item) ? go(at + 1) : choose()),
      Enter: choose,
      " ": choose,
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
    this.mark(this.#current);
  }
}
