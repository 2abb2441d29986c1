// The conversation in the order in which the model saw it. Only its end is on the page until the reader scrolls up.

import { button, fill, h } from "../ui/dom.js";
import { isActive } from "../ui/format.js";
import { allRendered } from "../server/render.js";
import { RowView } from "./row.js";

/** While the end is followed, older rows leave the page, so that laying it out takes no longer as the transcript
 * grows. */
const FOLLOWED_ROWS_MAX = 100;
const RESTORED_ROWS = 50;
const END_PIXELS = 24;

export class Transcript {
  #feed;
  #onLoaded;
  /** By position. @type {RowView[]} */
  #views = [];
  /** The ids of the rows that have left the page, oldest first. @type {string[]} */
  #detached = [];
  #following = true;
  /** The scroller's last measurements. */
  #was = { scrollTop: 0, scrollHeight: 0, clientHeight: 0 };
  #earlier = button("Show earlier messages", () => this.#showEarlier(), { look: "quiet earlier" });
  #nearTop;
  #rows = h("div", { class: "rows" });
  #activity = h("p", { class: "activity", role: "status" });
  #content = h("div", { class: "content" }, this.#earlier, this.#rows, this.#activity);
  #scroller = h("div", { class: "scroller", tabindex: 0, role: "region", "aria-label": "Transcript" }, this.#content);
  element = h(
    "div",
    { class: "transcript following" },
    this.#scroller,
    button("Latest", () => this.#follow(true), { icon: "down", look: "latest" }),
  );

  /** @param {import("../server/feed.js").Feed} feed @param {(row: Row) => void} onLoaded */
  constructor(feed, onLoaded) {
    this.#feed = feed;
    this.#onLoaded = onLoaded;
    this.#earlier.hidden = true;
    const reach = { root: this.#scroller, rootMargin: "600px" };
    this.#nearTop = new IntersectionObserver((seen) => seen.at(-1)?.isIntersecting && this.#earlier.click(), reach);
    this.#scroller.addEventListener("scroll", () => this.#track());
    // What the reader unfolds stays where it is.
    this.#rows.addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.closest("summary, .unfold")) this.#follow(false);
    });
    const resized = new ResizeObserver(() => (this.#following ? this.#follow(true) : this.#track()));
    resized.observe(this.#content);
    resized.observe(this.#scroller);
  }

  open() {
    return this.#showEarlier();
  }

  /** @param {Row} row */
  put(row) {
    if (row.metadata.position === undefined) return;
    (this.#find(row.id) ?? this.#insert(row)).show(row);
    if (!this.#following) return;
    for (const view of this.#views.splice(0, this.#views.length - FOLLOWED_ROWS_MAX)) {
      view.element.remove();
      this.#detached.push(view.id);
      this.#earlier.hidden = false;
    }
  }

  /** @param {Row} row @param {number} place */
  delta(row, place) {
    this.#find(row.id)?.showPart(row.parts[place], place);
  }

  /** @param {Agent} agent */
  status(agent) {
    fill(this.#activity, isActive(agent) && (agent.status === "starting" ? "Preparing the sandbox" : "Working"));
  }

  endsInFailure() {
    return this.#feed.rows.get(this.#views.at(-1)?.id ?? "")?.parts.at(-1)?.data?.kind === "failure";
  }

  /** @param {string} id */
  #find(id) {
    return this.#views.findLast((view) => view.id === id);
  }

  /** @param {Row} row */
  #insert(row) {
    const view = new RowView(row);
    const place = this.#views.findLastIndex((other) => other.position < view.position) + 1;
    this.#rows.insertBefore(view.element, this.#views[place]?.element ?? null);
    this.#views.splice(place, 0, view);
    return view;
  }

  async #showEarlier() {
    const detached = this.#detached.splice(-RESTORED_ROWS).flatMap((id) => this.#feed.rows.get(id) ?? []);
    const rows = detached.length ? detached : await this.#feed.earlier();
    rows.forEach(this.#onLoaded);
    const placed = rows.filter((row) => row.metadata.position !== undefined && !this.#find(row.id));
    // They are out of sight until they have their full height, so that the page moves once.
    const elements = placed.map((row) => Object.assign(this.#insert(row).show(row), { hidden: true }));
    await allRendered();
    const belowTop = this.#scroller.scrollHeight - this.#scroller.scrollTop;
    for (const element of elements) element.hidden = false;
    this.#earlier.hidden = !this.#detached.length && !this.#feed.next;
    this.#scroller.scrollTop = this.#scroller.scrollHeight - belowTop;
    this.#follow(this.#following);
    // Observing again fires the callback, which loads more if the top is still near.
    this.#nearTop.disconnect();
    this.#nearTop.observe(this.#earlier);
  }

  /** Stops following the end when the user scrolls up, but not when the browser does because the content shrank. */
  #track() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    const was = this.#was;
    const rose = scrollTop < was.scrollTop && scrollHeight >= was.scrollHeight && clientHeight === was.clientHeight;
    this.#setFollowing(scrollHeight - scrollTop - clientHeight < END_PIXELS || (this.#following && !rose));
  }

  /** @param {boolean} following */
  #follow(following) {
    if (following) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#setFollowing(following);
  }

  /** @param {boolean} following */
  #setFollowing(following) {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    this.#following = following;
    this.#was = { scrollTop, scrollHeight, clientHeight };
    this.element.classList.toggle("following", following);
  }
}
