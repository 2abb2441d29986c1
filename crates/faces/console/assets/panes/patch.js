// A diff, file by file. A file is read and drawn when it comes near the screen.

import { lineCounts } from "../review/counts.js";
import { Diff, pathOf } from "../review/diff.js";
import { FileView } from "../review/file.js";
import { fileBeingRead, keepPlace } from "../review/place.js";
import { showName } from "../server/bytes.js";
import { button, describeError, fill, h } from "../ui/dom.js";
import { count } from "../ui/format.js";

const PAGE_FILES = 200;
/** The first files are read at once, wherever they are, while their lines together are no more than this. */
const EAGER_LINES_MAX = 500;
const EAGER_FILES_MAX = 10;

/** @typedef {import("../review/diff.js").ChangedFile} ChangedFile */
/** What Changes has, and the diff of a step or an attempt has not.
 * @typedef {object} Review
 * @property {HTMLElement} scroller
 * @property {import("../review/commenting.js").Commenting} commenting
 * @property {() => void} onShown
 */

export class Patch {
  element = h("div", { class: "patch" }, h("p", { class: "empty" }, "Comparing…"));
  /** The number of files and lines, for a heading. */
  total = h("p", { class: "clipped" });
  /** Whether the last `load` succeeded, or is still running. */
  isLoaded = false;
  /** Those of the files that pass the filter. @type {ChangedFile[]} */
  listed = [];
  /** The diff that is shown, and the one that was last asked for. @type {Diff | undefined} */
  #diff;
  /** @type {Diff | undefined} */
  #asked;
  #failure = h("p", { class: "failure error-text", role: "alert" });
  #earlier = button("Earlier files", () => this.reveal(this.listed[this.#first - 1]), { look: "quiet more" });
  #later = button("Later files", () => this.reveal(this.listed[this.#first + PAGE_FILES]), { look: "quiet more" });
  #filter = "";
  /** The place in `listed` at which the page begins. */
  #first = 0;
  /** @type {FileView[]} */
  #page = [];
  /** @type {WeakMap<ChangedFile, FileView>} */
  #views = new WeakMap();
  /** @type {WeakSet<Element>} */
  #near = new WeakSet();
  /** @type {import("../review/file.js").ListContext} */
  #context;
  #observer;
  #review;

  /** @param {string} emptyNote shown in place of an empty diff @param {Review} [review] */
  constructor(emptyNote, review) {
    this.emptyNote = emptyNote;
    this.#review = review;
    const retry = () => this.#asked && this.#refresh(this.#asked);
    this.#context = { ...review, isSplit: false, onToggle: () => this.#fetch(), retry };
    const onSight = (/** @type {IntersectionObserverEntry[]} */ entries) => {
      for (const { target, isIntersecting } of entries) this.#near[isIntersecting ? "add" : "delete"](target);
      this.#fetch();
    };
    this.#observer = new IntersectionObserver(onSight, { root: review?.scroller, rootMargin: "100% 0px" });
  }

  get files() {
    return this.#diff?.files ?? [];
  }

  /** The path of the diff that is shown. */
  get path() {
    return this.#diff?.path;
  }

  /** The file that is being read. */
  get current() {
    const element = this.#review && fileBeingRead(this.#review.scroller);
    return this.#page.find((view) => view.element === element)?.file;
  }

  /** A failure is shown above the files of the last load. @param {string} path @param {AbortSignal} signal */
  load(path, signal) {
    if (this.#asked?.path !== path) this.#asked = this.#diff?.path === path ? this.#diff : new Diff(path, signal);
    return this.#refresh(this.#asked);
  }

  /** @param {unknown} error */
  fail(error) {
    this.isLoaded = false;
    fill(this.#failure, describeError(error));
    this.show();
  }

  /** @param {boolean} isSplit */
  setSplit(isSplit) {
    this.#context.isSplit = isSplit;
    this.#fetch();
  }

  /** Lists only the files whose paths hold the text. @param {string} text */
  setFilter(text) {
    this.#filter = text.trim().toLowerCase();
    this.show();
  }

  /** Goes to a file. Resolves when its rows are drawn, if its patch has been read. @param {ChangedFile} file */
  async reveal(file) {
    this.#lay(file);
    const view = this.#views.get(file);
    if (!view) return;
    view.element.open = true;
    view.element.scrollIntoView({ block: "start" });
    view.summary.focus({ preventScroll: true });
    this.#fetch();
    await view.draw();
  }

  /** Brings the page up to date with the files and the comments. */
  show() {
    const { current } = this;
    keepPlace(this.#review?.scroller, () => this.#lay(current));
    this.#fetch();
    this.#review?.onShown();
  }

  /** @param {Diff} diff */
  async #refresh(diff) {
    this.isLoaded = true;
    try {
      await diff.refresh();
    } catch (error) {
      return diff === this.#asked ? this.fail(error) : undefined;
    }
    if (diff !== this.#asked) return;
    if (diff !== this.#diff) {
      this.#diff = diff;
      this.#first = 0;
      if (this.#review) this.#review.commenting.from = diff.from;
      this.#review?.scroller.scrollTo(0, 0);
    }
    fill(this.#failure);
    fill(this.total, h("b", {}, `${count(diff.files.length, "file")} changed`), lineCounts(diff.files.map((it) => it.stat)));
    this.show();
  }

  /** @param {ChangedFile | undefined} kept a file that is to be on the page */
  #lay(kept) {
    const passes = (/** @type {ChangedFile} */ file) => showName(pathOf(file)).toLowerCase().includes(this.#filter);
    this.listed = this.#filter ? this.files.filter(passes) : this.files;
    const place = kept ? this.listed.indexOf(kept) : -1;
    const inside = place >= 0 ? place : Math.max(0, Math.min(this.#first, this.listed.length - 1));
    this.#first = inside - (inside % PAGE_FILES);
    const before = new Set(this.#page);
    this.#page = this.listed.slice(this.#first, this.#first + PAGE_FILES).map((file) => {
      const view = this.#views.get(file) ?? new FileView(file, this.#context);
      this.#views.set(file, view);
      if (!before.delete(view)) this.#observer.observe(view.element);
      view.show();
      return view;
    });
    for (const { element } of before) {
      this.#observer.unobserve(element);
      this.#near.delete(element);
    }
    const later = this.listed.length - this.#first - PAGE_FILES;
    fill(this.#earlier, count(this.#first, "earlier file"));
    fill(this.#later, count(later, "later file"));
    const note = this.files.length ? "No changed file has that in its path." : this.emptyNote;
    const waiting = !this.#failure.firstChild && "Comparing…";
    const remark = this.#diff ? !this.listed.length && note : waiting;
    fill(
      this.element,
      this.#failure.firstChild && this.#failure,
      ...(waiting && !this.#diff ? [] : (this.#review?.commenting.strays(this.files) ?? [])),
      this.#first > 0 && this.#earlier,
      ...this.#page.map(({ element }) => element),
      later > 0 && this.#later,
      remark && h("p", { class: "empty" }, remark),
    );
  }

  /** The unfolded files that are near the screen, or first in the list. */
  #due() {
    let room = EAGER_LINES_MAX;
    return this.#page.filter(({ element, file: { stat } }, place) => {
      room -= stat.added + stat.removed;
      return element.open && (this.#near.has(element) || (room >= 0 && place < EAGER_FILES_MAX));
    });
  }

  /** A file with comments is always read, so that they are sent with the numbers that their lines have now. */
  #fetch() {
    for (const view of this.#due()) view.draw();
    const diff = this.#diff;
    const wanted = () => {
      const commented = this.#review?.commenting.commented(this.files) ?? [];
      return diff === this.#diff ? [...new Set([...this.#due().map(({ file }) => file), ...commented])] : [];
    };
    diff?.fetch(wanted, () => this.show());
  }
}
