// The conversation in the order in which the model saw it. Only its end is on the page until the reader scrolls up.

import { button, fill, h } from "../ui/dom.js";
import { isActive } from "../ui/format.js";
import { allRendered } from "../server/render.js";
import { jobEnds } from "./jobs.js";
import { RowView } from "./row.js";

/** While the end is followed, older rows leave the page, so that laying it out takes no longer as the transcript
 * grows. */
const FOLLOWED_ROWS_MAX = 100;
const RESTORED_ROWS = 50;
const END_PIXELS = 24;

export class Transcript {
  #conversation;
  #steps;
  /** The rows on the page, by id. @type {Map<string, RowView>} */
  #views = new Map();
  /** Rows before this position are known, but have left the page. */
  #firstPosition = 0;
  /** How many groups of rows are waiting for their Markdown, out of sight. */
  #unrevealed = 0;
  /** The mouse is down on a row, perhaps to select text. */
  #isPressed = false;
  #hasSelection = false;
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
    button("Latest", () => this.showEnd(), { icon: "down", look: "latest" }),
  );

  /** @param {import("./conversation.js").Conversation} conversation
   * @param {import("../checkpoints/transcript-steps.js").TranscriptSteps} steps @param {AbortSignal} signal */
  constructor(conversation, steps, signal) {
    this.#conversation = conversation;
    this.#steps = steps;
    this.#earlier.hidden = true;
    const reach = { root: this.#scroller, rootMargin: "600px" };
    this.#nearTop = new IntersectionObserver((seen) => seen.at(-1)?.isIntersecting && this.#earlier.click(), reach);
    this.#scroller.addEventListener("scroll", () => this.#track());
    // What the reader unfolds stays where it is.
    this.#rows.addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.closest("summary, .unfold, .expand")) this.#follow(false);
    });
    const resized = new ResizeObserver(() => (this.#following ? this.#follow(true) : this.#track()));
    resized.observe(this.#content);
    resized.observe(this.#scroller);
    this.#rows.addEventListener("pointerdown", (event) => (this.#isPressed = event.button === 0));
    for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
      addEventListener(type, () => this.#release(), { signal });
    }
    document.addEventListener("selectionchange", () => this.#selectionChanged(), { signal });
  }

  /** @param {Row[]} placed */
  render(placed = this.#conversation.placed()) {
    if (this.#following) this.#track();
    const rows = this.#window(placed);
    // A rewind takes a row's position away, and taking the rewind back gives it one again.
    const positions = new Map(rows.map(({ id, metadata }) => [id, metadata.position]));
    for (const view of this.#views.values()) if (positions.get(view.id) !== view.position) this.#remove(view);
    const lastKept = rows.findLastIndex(({ id }) => this.#views.has(id));
    const isOpening = lastKept < 0 || this.#unrevealed > 0;
    const ends = jobEnds(rows);
    /** @type {HTMLElement[]} */
    const unseen = [];
    const elements = rows.map((row, index) => {
      const view = this.#views.get(row.id) ?? new RowView(row, (element) => this.#isHeld(element));
      if (!this.#views.has(row.id) && (isOpening || index < lastKept)) unseen.push(view.element);
      this.#views.set(row.id, view);
      view.show(row, ends);
      this.#steps.put(view, row);
      return view.element;
    });
    if (unseen.length) this.#reveal(unseen);
    fill(this.#rows, ...elements);
    this.#offerEarlier();
    const activity = this.#describeActivity();
    if (activity !== this.#activity.textContent) this.#activity.textContent = activity;
    // When content goes, the browser scrolls up. If more came before the next frame, that would pass for the user's doing.
    if (this.#following) this.#follow(true);
  }

  /** @param {Row} row @param {number} place of the part that has more text */
  grow(row, place) {
    this.#views.get(row.id)?.showPart(row.parts[place], place);
  }

  /** Scrolls to the end, and follows it from now on. */
  showEnd() {
    if (this.#hasSelection) getSelection()?.removeAllRanges();
    this.#selectionChanged();
    this.#follow(true);
  }

  focus() {
    this.#scroller.focus();
  }

  #describeActivity() {
    const { agent, isLoaded } = this.#conversation;
    if (!isLoaded) return "Opening the conversation";
    if (!agent || !isActive(agent)) return "";
    return agent.status === "starting" ? "Preparing the sandbox" : "Working";
  }

  /** The rows that belong on the page. @param {Row[]} placed */
  #window(placed) {
    const before = placed.findLastIndex(({ metadata }) => (metadata.position ?? 0) < this.#firstPosition) + 1;
    const followed = this.#following ? placed.length - FOLLOWED_ROWS_MAX : 0;
    // After a rewind to before the first row on the page, it goes back too.
    const start = Math.max(0, Math.min(Math.max(before, followed), placed.length - RESTORED_ROWS));
    this.#firstPosition = start > 0 ? (placed[start].metadata.position ?? 0) : 0;
    return placed.slice(start);
  }

  /** @param {RowView} view */
  #remove(view) {
    if (view.element.contains(document.activeElement)) this.focus();
    this.#views.delete(view.id);
    this.#steps.remove(view);
  }

  #offerEarlier() {
    if (!this.#unrevealed) this.#earlier.hidden = !this.#firstPosition && !this.#conversation.hasEarlier;
  }

  async #showEarlier() {
    if (this.#unrevealed) return;
    if (this.#firstPosition) this.#firstPosition = Math.max(0, this.#firstPosition - RESTORED_ROWS);
    else await this.#conversation.loadEarlier();
    this.render();
    if (!this.#unrevealed) this.#watchTop();
  }

  /** Rows are out of sight until they have their full height, so that the page moves once.
   * @param {HTMLElement[]} elements */
  async #reveal(elements) {
    for (const element of elements) element.hidden = true;
    this.#unrevealed++;
    await allRendered();
    this.#unrevealed--;
    const belowTop = this.#scroller.scrollHeight - this.#scroller.scrollTop;
    for (const element of elements) element.hidden = false;
    this.#offerEarlier();
    this.#scroller.scrollTop = this.#scroller.scrollHeight - belowTop;
    this.#follow(this.#following);
    this.#watchTop();
  }

  /** Observing again fires the callback, which loads more if the top is still near. */
  #watchTop() {
    this.#nearTop.disconnect();
    this.#nearTop.observe(this.#earlier);
  }

  /** Drawing a part again would end the selection in it, so it waits. @param {Element} element */
  #isHeld(element) {
    const selection = getSelection();
    const isSelecting = selection?.rangeCount && (this.#isPressed || !selection.isCollapsed);
    return !!isSelecting && selection.getRangeAt(0).intersectsNode(element);
  }

  #selectionChanged() {
    const had = this.#hasSelection;
    this.#hasSelection = getSelection()?.isCollapsed === false && this.#isHeld(this.#rows);
    if (!had && !this.#hasSelection) return;
    this.#track();
    this.render();
  }

  #release() {
    if (!this.#isPressed) return;
    this.#isPressed = false;
    this.#selectionChanged();
    this.render();
    this.#follow(this.#following);
  }

  /** Stops following the end when the user scrolls up, but not when the browser does because the content shrank. */
  #track() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    const was = this.#was;
    const rose = scrollTop < was.scrollTop && scrollHeight >= was.scrollHeight && clientHeight === was.clientHeight;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < END_PIXELS;
    this.#setFollowing(!this.#hasSelection && (isAtEnd || (this.#following && !rose)));
  }

  /** @param {boolean} following */
  #follow(following) {
    if (following && !this.#isPressed) this.#scroller.scrollTop = this.#scroller.scrollHeight;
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
