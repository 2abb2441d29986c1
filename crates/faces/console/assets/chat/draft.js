// What is being written in a text box, and the files that go with it: chosen, pasted or dropped, and uploaded at once.

import { button, describeError, fill, h, icon, setValue, toast } from "../ui/dom.js";
import { escapeName, lengthError } from "../ui/format.js";
import { ATTACHMENTS_MAX, LONG_TEXT_NAME, fitMessage, sizeError, textError, upload } from "../server/attachments.js";
import { attachmentView } from "./attachment.js";
import { BLANK, isSame, otherDrafts, readDraft, removeDraft, writeDraft } from "./draft-storage.js";

/** @typedef {import("./draft-storage.js").Version} Version */

/** How much of another version is quoted on its button. */
const QUOTED_UNITS_MAX = 200;

/** One file. With neither `attachment` nor `failure` it is being uploaded.
 * @typedef {object} Chip
 * @property {string} name
 * @property {HTMLElement} element
 * @property {AbortController} removed
 * @property {File} [file] not kept across a reload
 * @property {Attachment} [attachment]
 * @property {string} [failure]
 */

/** They outlive their pages, so an upload or a send goes on, for the same agent, when the user turns to another.
 * @type {Map<string, Draft>} */
const drafts = new Map();

/** Tells the other tabs of a draft that has been sent, so that one which shows the same does not offer it again. */
const sentDrafts = new BroadcastChannel("sent-drafts");
sentDrafts.addEventListener("message", ({ data: { key, version } }) => {
  drafts.get(key)?.clearIf(version);
  removeDraft(key, version);
  drafts.get(key)?.drawOthers();
});
addEventListener("storage", () => drafts.forEach((draft) => draft.drawOthers()));

/** The draft that is stored under `key`, from now on written in `box`.
 * @param {string} key @param {HTMLTextAreaElement} box @param {() => void} onChange */
export function openDraft(key, box, onChange) {
  for (const [other, draft] of drafts) if (draft.isStored) drafts.delete(other);
  const draft = drafts.get(key) ?? new Draft(key);
  drafts.set(key, draft);
  draft.bind(box, onChange);
  return draft;
}

class Draft {
  /** Whether it is being sent. */
  isBusy = false;
  #key;
  #box = h("textarea");
  #onChange = () => {};
  /** As this tab last read or stored it. */
  #stored = BLANK;
  #hasRoom = true;
  /** @type {Chip[]} */
  #chips = [];
  /** One at a time, because a browser allows only six connections to the server. */
  #uploads = Promise.resolve();
  #picker = h("input", { type: "file", multiple: true, hidden: true });
  element = h("ul", { class: "chips", "aria-label": "Attached files" });
  /** Offers the versions that were written in other tabs. */
  others = h("div", { class: "other-drafts" });
  attachButton = h(
    "span",
    { class: "attach" },
    button("Attach files", () => this.#picker.click(), { icon: "attach", look: "quiet" }),
    this.#picker,
  );

  /** @param {string} key */
  constructor(key) {
    this.#key = key;
    this.#picker.addEventListener("change", () => {
      this.#add([...(this.#picker.files ?? [])]);
      this.#picker.value = "";
    });
    this.#load(readDraft(key));
  }

  /** @param {HTMLTextAreaElement} box @param {() => void} onChange */
  bind(box, onChange) {
    this.#box = box;
    this.#onChange = onChange;
    box.value = this.#stored.text;
    this.drawOthers();
    box.addEventListener("input", () => this.#store());
    box.addEventListener("paste", (event) => {
      const { files = [], types = [] } = event.clipboardData ?? {};
      // A spreadsheet or a word processor adds a picture of the text that was copied.
      if (!files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
      event.preventDefault();
      this.#add([...files]);
    });
  }

  /** @param {HTMLElement} zone */
  acceptDrops(zone) {
    /** @param {DragEvent} event */
    const onDrag = (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      zone.classList.toggle("dropping", event.type === "dragover");
      if (event.type === "drop") this.#add([...event.dataTransfer.files]);
    };
    for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) zone.addEventListener(type, onDrag);
  }

  /** Whether the browser's storage has all of it. */
  get isStored() {
    return this.#hasRoom && !this.isBusy && this.#chips.every(({ file, attachment }) => attachment || !file);
  }

  get hasFiles() {
    return this.#chips.length > 0;
  }

  /** What the user should know before sending it to this model. @param {string | undefined} model */
  advice(model) {
    const text = this.#box.value;
    const error = textError(text, model);
    if (error) return { error };
    if (lengthError(text)) return { note: `This text is long, so it goes as the file ${LONG_TEXT_NAME}.` };
    return { note: this.hasFiles && !text.trim() ? "Say what to do with the files." : undefined };
  }

  /** Adds what could not be sent. @param {Content} content */
  restore({ text, attachments }) {
    setValue(this.#box, [this.#box.value, text].filter(Boolean).join("\n\n"));
    const added = attachments.filter(({ id }) => !this.#chips.some((chip) => chip.attachment?.id === id));
    for (const attachment of added) this.#push({ name: attachment.filename, attachment });
    this.#changed();
  }

  /** Waits for the uploads, tries the failed ones again, and gives the message to `send`. The draft is emptied only if
   * all of that succeeds.
   * @param {string | undefined} model @param {(content: Content) => unknown} send */
  async submit(model, send) {
    if (this.isBusy) throw new Error("it is being sent already");
    const text = this.#box.value;
    const chips = [...this.#chips];
    const version = this.#stored;
    this.isBusy = true;
    this.#onChange();
    try {
      for (const chip of chips) if (chip.failure) this.#upload(chip);
      await this.#uploads;
      const attachments = chips.map(({ name, attachment, failure, removed }) => {
        if (attachment && !removed.signal.aborted) return attachment;
        const why = removed.signal.aborted ? "has been removed" : `was not uploaded: ${failure}`;
        throw new Error(`nothing was sent, because ${escapeName(name)} ${why}`);
      });
      await send(await fitMessage({ text, attachments }, model));
      sentDrafts.postMessage({ key: this.#key, version });
      // `restore` may have added to it meanwhile.
      setValue(this.#box, this.#box.value.replace(text, "").trimStart());
      this.#chips = this.#chips.filter((chip) => !chips.includes(chip));
    } finally {
      this.isBusy = false;
      this.#changed();
    }
  }

  /** Empties it if it is just this version. @param {Version} version */
  clearIf(version) {
    if (this.isBusy || !isSame(this.#stored, version)) return;
    this.#chips = [];
    setValue(this.#box, "");
    this.#changed();
  }

  drawOthers() {
    const offer = (/** @type {Version} */ version) => {
      const label = `Other draft: ${version.text.trim().slice(0, QUOTED_UNITS_MAX) || "files only"}`;
      const title = "It was written in another tab. This one is kept if you switch to it";
      return button(label, () => this.#switchTo(version), { icon: "edit", look: "quiet", title });
    };
    fill(this.others, ...otherDrafts(this.#key, this.#stored).map(offer));
  }

  /** @param {Version} version */
  #switchTo(version) {
    if (!this.isStored) throw new Error("this draft is not stored yet, so it would be lost");
    writeDraft(this.#key, version, BLANK);
    this.#load(version);
    setValue(this.#box, version.text);
    this.#changed();
    this.drawOthers();
    this.#box.focus();
  }

  /** @param {Version} version */
  #load(version) {
    this.#stored = version;
    this.#chips = [];
    for (const { name, attachment } of JSON.parse(version.files || "[]")) {
      this.#push({ name, attachment, failure: attachment ? undefined : "the page was closed first. Attach it again" });
    }
  }

  #store() {
    const files = this.hasFiles ? JSON.stringify(this.#chips.map(({ name, attachment }) => ({ name, attachment }))) : "";
    const version = { text: this.#box.value, files };
    if (isSame(version, this.#stored)) return;
    const hasRoom = writeDraft(this.#key, version, this.#stored);
    if (this.#hasRoom && !hasRoom) toast("The browser has no room to keep this text. Send it before you leave the page.");
    this.#hasRoom = hasRoom;
    this.#stored = version;
    this.drawOthers();
  }

  /** @param {File[]} files */
  #add(files) {
    if (this.attachButton.hidden) return toast("This agent takes no more messages.");
    /** The names of those that are refused, by the reason. @type {Map<string, string[]>} */
    const refused = new Map();
    for (const file of files) {
      const isFull = this.#chips.length >= ATTACHMENTS_MAX;
      const why = sizeError(file) || (isFull && `a message takes at most ${ATTACHMENTS_MAX} files`);
      if (why) refused.set(why, [...(refused.get(why) ?? []), escapeName(file.name)]);
      else this.#upload(this.#push({ name: file.name, file }));
    }
    for (const [why, [first, ...others]] of refused) {
      toast(`Cannot attach ${first}${others.length ? ` and ${others.length} more` : ""}: ${why}.`);
    }
    this.#changed();
    this.#box.focus();
  }

  /** @param {Omit<Chip, "element" | "removed">} given */
  #push(given) {
    const chip = { ...given, element: h("li"), removed: new AbortController() };
    this.#chips.push(chip);
    this.#drawChip(chip);
    this.element.append(chip.element);
    return chip;
  }

  /** @param {Chip} chip */
  #upload(chip) {
    const { file, removed } = chip;
    if (!file) return;
    chip.failure = undefined;
    this.#drawChip(chip);
    this.#uploads = this.#uploads.then(async () => {
      try {
        chip.attachment = await upload(file, removed.signal);
      } catch (error) {
        chip.failure = /** @type {Error} */ (error).message;
      }
      if (removed.signal.aborted) return;
      if (chip.failure && !this.isBusy && !this.element.isConnected) {
        toast(`Cannot attach ${escapeName(chip.name)}: ${chip.failure}.`);
      }
      this.#drawChip(chip);
      this.#changed();
    });
  }

  /** @param {Chip} chip */
  #drawChip(chip) {
    const { attachment, failure, file, element } = chip;
    const name = escapeName(chip.name);
    const remove = () => {
      chip.removed.abort();
      this.#chips = this.#chips.filter((other) => other !== chip);
      this.#changed();
      this.#box.focus();
    };
    const label = h("span", { class: "clipped" }, name);
    const shown = attachment
      ? [attachmentView(attachment, file), attachment.scaled && label]
      : failure
        ? [icon("alert"), h("div", {}, label, h("small", { role: "alert" }, describeError(`not uploaded: ${failure}`)))]
        : [h("span", { class: "spinner", role: "img", "aria-label": "Uploading" }), label];
    if (element.contains(document.activeElement)) this.#box.focus();
    element.className = failure ? "failed" : "";
    fill(
      element,
      ...shown,
      failure && file && button(`Upload ${name} again`, () => this.#upload(chip), { icon: "retry", look: "bare" }),
      button(`Remove ${name}`, remove, { icon: "close", look: "bare" }),
    );
  }

  #changed() {
    fill(this.element, ...this.#chips.map(({ element }) => element));
    this.#store();
    this.#onChange();
  }
}
