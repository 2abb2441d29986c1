// What is being written in a text box, and the files that go with it: chosen, pasted or dropped, and uploaded at once.

import { button, describeError, fill, h, icon, setValue, toast } from "../ui/dom.js";
import { escapeName, lengthError } from "../ui/format.js";
import { ATTACHMENTS_MAX, LONG_TEXT_NAME, fitMessage, sizeError, textError, upload } from "../server/attachments.js";
import { attachmentView } from "./attachment.js";
import { readDraft, removeDraft, writeDraft } from "./draft-storage.js";

/** Where the files are stored that go with the text under `key`. @param {string} key */
export const filesKey = (key) => `files:${key}`;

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
sentDrafts.addEventListener("message", ({ data: { key, text, files } }) => {
  drafts.get(key)?.clearIf(text, files);
  removeDraft(key, text);
  removeDraft(filesKey(key), files);
});

/** The draft that is stored under `key`, from now on written in `box`.
 * @param {string} key @param {HTMLTextAreaElement} box @param {() => void} onChange */
export function openDraft(key, box, onChange) {
  for (const [other, draft] of drafts) if (draft.isStored) drafts.delete(other);
  const draft = drafts.get(key) ?? new Draft(key);
  drafts.set(key, draft);
  draft.bind(box, onChange);
  return draft;
}

/** @param {string} key */
export function forgetDraft(key) {
  drafts.delete(key);
  for (const storage of [sessionStorage, localStorage]) [key, filesKey(key)].forEach((it) => storage.removeItem(it));
}

class Draft {
  /** Whether it is being sent. */
  isBusy = false;
  #key;
  #box = h("textarea");
  #onChange = () => {};
  /** The text and the list of files, as this tab last read or stored them. */
  #stored = { text: "", files: "" };
  #hasRoom = true;
  /** @type {Chip[]} */
  #chips = [];
  /** One at a time, because a browser allows only six connections to the server. */
  #uploads = Promise.resolve();
  #picker = h("input", { type: "file", multiple: true, hidden: true });
  element = h("ul", { class: "chips", "aria-label": "Attached files" });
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
    this.#stored.files = readDraft(filesKey(key));
    for (const { name, attachment } of JSON.parse(this.#stored.files || "[]")) {
      this.#push({ name, attachment, failure: attachment ? undefined : "the page was closed first. Attach it again" });
    }
  }

  /** @param {HTMLTextAreaElement} box @param {() => void} onChange */
  bind(box, onChange) {
    this.#box = box;
    this.#onChange = onChange;
    box.value = this.#stored.text = readDraft(this.#key);
    box.addEventListener("input", () => this.#store("text", box.value));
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
    return !this.isBusy && this.#chips.every(({ file, attachment }) => attachment || !file);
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
    const { files } = this.#stored;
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
      sentDrafts.postMessage({ key: this.#key, text, files });
      // `restore` may have added to it meanwhile.
      setValue(this.#box, this.#box.value.replace(text, "").trimStart());
      this.#chips = this.#chips.filter((chip) => !chips.includes(chip));
    } finally {
      this.isBusy = false;
      this.#changed();
    }
  }

  /** Empties it if it has just this text and these files. @param {string} text @param {string} files as stored */
  clearIf(text, files) {
    if (this.isBusy || this.#box.value !== text || this.#stored.files !== files) return;
    setValue(this.#box, "");
    this.#chips = [];
    this.#changed();
  }

  /** @param {"text" | "files"} what @param {string} value */
  #store(what, value) {
    if (value === this.#stored[what]) return;
    const hasRoom = writeDraft(what === "text" ? this.#key : filesKey(this.#key), value, this.#stored[what]);
    if (this.#hasRoom && !hasRoom) toast("The browser has no room to keep this text. Send it before you leave the page.");
    this.#hasRoom = hasRoom;
    this.#stored[what] = value;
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
    const stored = JSON.stringify(this.#chips.map(({ name, attachment }) => ({ name, attachment })));
    this.#store("files", this.hasFiles ? stored : "");
    this.#onChange();
  }
}
