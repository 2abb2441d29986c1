// One comment: its words, or their editor.

import { showName } from "../server/bytes.js";
import { button, fill, h, isSendKey } from "../ui/dom.js";
import { describeSpan } from "./message.js";

export class Card {
  element = h("div", { class: "line-comment", role: "group", tabindex: -1 });
  #title = h("small");
  #quote = h("pre", { class: "quote", tabindex: 0 });
  #words = h("p");
  #box = h("textarea", { rows: 2, "aria-label": "Comment", placeholder: "What should the agent know or change?" });
  #edit = button("Edit", () => this.#open(), { look: "quiet" });
  #remove = button("Remove", () => this.#leave(() => this.#comments.remove(this.#comment)), { look: "quiet" });
  #top = h("div", { class: "heading" });
  #hint = h("small");
  #buttons = h(
    "div",
    { class: "actions" },
    this.#hint,
    button("Cancel", () => this.#close(this.#comment.text)),
    button("Save comment", () => this.#save(), { look: "primary" }),
  );
  /** What the title says. */
  #where = "";
  #comment;
  #comments;

  /** @param {import("./comments.js").LineComment} comment @param {import("./comments.js").Comments} comments */
  constructor(comment, comments) {
    this.#comment = comment;
    this.#comments = comments;
    this.#box.addEventListener("input", () => {
      this.#comment = { ...this.#comment, draft: this.#box.value };
      comments.put(this.#comment, true);
    });
    this.#box.addEventListener("keydown", (event) => {
      // Esc keeps the words too. Only Cancel throws them away.
      if (!isSendKey(event) && (event.key !== "Escape" || event.isComposing)) return;
      event.preventDefault();
      this.#save();
    });
  }

  /** A comment that is not at its lines names its file and quotes them.
   * @param {import("./message.js").Positioned} positioned @param {string} absence why it is not, if so */
  show({ comment, starts }, absence) {
    this.#comment = comment;
    const { path, spans, text, draft } = comment;
    const lines = spans.map((span, at) => describeSpan(span, starts?.[at])).join(" and ");
    const where = starts ? `On ${lines}` : `${absence}: ${showName(path)}, ${lines}`;
    if (where !== this.#where) {
      this.element.ariaLabel = this.#title.textContent = this.#where = where;
      this.#quote.textContent = spans.flatMap(({ quote }) => quote).join("\n");
    }
    this.element.classList.toggle("detached", !starts);
    const isEditing = draft !== undefined;
    if (isEditing && this.#box.value !== draft) this.#box.value = draft;
    if (this.#words.textContent !== text) this.#words.textContent = text;
    const gesture = matchMedia("(pointer: coarse)").matches ? "Tap" : "Shift-click";
    this.#hint.textContent = text || !starts ? "" : `${gesture} another number for a range.`;
    fill(this.#top, this.#title, ...(isEditing ? [] : [this.#edit, this.#remove]));
    fill(this.element, this.#top, !starts && this.#quote, ...(isEditing ? [this.#box, this.#buttons] : [this.#words]));
  }

  focus() {
    (this.#comment.draft === undefined ? this.element : this.#box).focus({ preventScroll: true });
    this.element.scrollIntoView({ block: "nearest" });
  }

  #open() {
    this.#comments.put({ ...this.#comment, draft: this.#comment.text });
    this.focus();
  }

  #save() {
    this.#close(this.#box.value.trim());
  }

  /** A comment with no words is removed. @param {string} text */
  #close(text) {
    const comment = this.#comment;
    this.#leave(() => (text ? this.#comments.put({ ...comment, text, draft: undefined }) : this.#comments.remove(comment)));
  }

  /** The focus goes back to the comment's line, or else to its file or the list. @param {() => void} change */
  #leave(change) {
    let row = this.element.previousElementSibling;
    while (row?.matches(".line-comment")) row = row.previousElementSibling;
    const gutter = [...(row?.querySelectorAll(".gutter.commented") ?? [])].at(-1);
    const home = gutter ?? this.element.closest(".change")?.firstElementChild ?? this.element.closest(".body");
    if (home instanceof HTMLElement) home.focus({ preventScroll: true });
    change();
  }
}
