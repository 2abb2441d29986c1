// The dialogs that rewind an agent, fork it, and edit a message that it has been sent.

import { attachmentList } from "../chat/attachment.js";
import { call, createAgent } from "../server/api.js";
import { attachmentsOf, fitMessage, idsOf } from "../server/attachments.js";
import { send } from "../server/outbox.js";
import { ask, choice, field } from "../ui/dialog.js";
import { h, isSendKey, remember, toast } from "../ui/dom.js";
import { escapeName, isActive } from "../ui/format.js";

const SCOPES = { both: "Files and conversation", files: "Only the files", conversation: "Only the conversation" };

/** Where the files are stored that go with the edit under `key`. @param {string} key */
const filesKey = (key) => `files:${key}`;

/** Each instance acts on one agent, whatever the page shows by the time that a request is made or answered. */
export class Actions {
  #id;
  #composer;
  #signal;
  /** @type {Agent | undefined} */
  #agent;

  /** @param {string} id @param {import("../chat/composer.js").Composer} composer
   * @param {AbortSignal} signal aborts when the agent's page is left */
  constructor(id, composer, signal) {
    this.#id = id;
    this.#composer = composer;
    this.#signal = signal;
    for (const key of Object.keys(localStorage)) if (key.startsWith(`edit:${id}:`)) this.#keepEdit(key);
  }

  /** @param {Agent} agent */
  status(agent) {
    this.#agent = agent;
  }

  /** @param {Checkpoint} checkpoint */
  rewind({ number, label }) {
    const scope = choice("What goes back", SCOPES);
    const action = async () => {
      const value = scope.value();
      await this.#rewind(number, value === "both" ? undefined : value);
      const what = value === "both" ? this.#name() : `the ${value} of ${this.#name()}`;
      toast(`Rewound ${what} to checkpoint ${number}. You can take this back under Checkpoints.`);
    };
    return ask(
      { title: `Rewind to checkpoint ${number}?`, verb: "Rewind", action },
      h("p", { class: "quote" }, escapeName(label)),
      scope.element,
      this.#consequences(),
    );
  }

  /** @param {Checkpoint} checkpoint */
  fork({ number, label }) {
    const key = `fork:${this.#id}`;
    const task = h("textarea", { placeholder: "Leave empty to start it idle" });
    const model = h("input", { placeholder: this.#agent?.model, spellcheck: "false", autocapitalize: "none" });
    remember(key, task);
    submitOnEnter(task);
    const action = async () => {
      const chosen = model.value.trim() || undefined;
      const { text, attachments } = await fitMessage(
        { text: task.value, attachments: [] },
        chosen ?? this.#agent?.model,
      );
      const body = { checkpoint: number, task: text || undefined, attachments: idsOf(attachments), model: chosen };
      const fork = await createAgent(`api/agents/${this.#id}/fork`, body);
      localStorage.removeItem(key);
      toast(`Forked ${this.#name()} at checkpoint ${number}.`);
      // If the dialog has been closed, the user is doing something else by now.
      if (task.isConnected) location.hash = `#/agents/${fork.id}`;
    };
    return ask(
      { title: `Fork from checkpoint ${number}`, verb: "Fork", action },
      h("p", { class: "quote" }, escapeName(label)),
      h("p", {}, "A new agent gets the files and the conversation as they were then. This one is not disturbed."),
      field("Task", task),
      field("Model", model),
    );
  }

  /** @param {Row} row a user's, with a checkpoint */
  async edit(row) {
    const { id, metadata, parts } = row;
    const attachments = attachmentsOf(row);
    const key = `edit:${this.#id}:${id}`;
    const editor = h("textarea", { required: true }, parts[0]?.text);
    const keepFiles = h("input", { type: "checkbox" });
    remember(key, editor);
    if (attachments.length) localStorage.setItem(filesKey(key), JSON.stringify(attachments));
    submitOnEnter(editor);
    let sending = Promise.resolve();
    const rewindAndSend = async () => {
      const text = editor.value.trim();
      if (!text) throw new Error("the message is empty");
      // The rewind removes the original, so even an unchanged text must survive a reload from here on.
      localStorage.setItem(key, text);
      editor.readOnly = true;
      const only = keepFiles.checked ? "conversation" : undefined;
      try {
        const content = await fitMessage({ text, attachments }, this.#agent?.model);
        await this.#rewind(metadata.checkpoint ?? 0, only);
        send(this.#id, content, "steer");
      } finally {
        editor.readOnly = false;
      }
      localStorage.removeItem(key);
      if (!editor.isConnected) toast(`Rewound ${this.#name()}, and sent the edited message.`);
    };
    const closed = ask(
      { title: "Edit this message", verb: "Rewind and send", action: () => (sending = rewindAndSend()) },
      field("Edited message", editor),
      attachmentList(attachments),
      h("label", {}, keepFiles, " Keep the files as they are now"),
      h("p", {}, "The agent goes back to just before this message, and gets the new one."),
      this.#consequences(),
    );
    editor.setSelectionRange(editor.value.length, editor.value.length);
    await closed;
    await sending.catch(() => {});
    // Otherwise the constructor does this, when the agent is next opened.
    if (!this.#signal.aborted) this.#keepEdit(key);
  }

  /** @param {number} checkpoint @param {string} [only] */
  #rewind(checkpoint, only) {
    return call("POST", `api/agents/${this.#id}/rewind`, { body: { checkpoint, only } });
  }

  /** Moves an edit that was not sent to the message box. @param {string} key */
  #keepEdit(key) {
    const text = localStorage.getItem(key);
    const attachments = JSON.parse(localStorage.getItem(filesKey(key)) ?? "[]");
    localStorage.removeItem(filesKey(key));
    if (!text) return;
    this.#composer.restore({ text, attachments });
    localStorage.removeItem(key);
    toast("Your edit was not sent. It is in the message box.");
  }

  #consequences() {
    const stops = this.#agent && isActive(this.#agent) ? "This stops the running turn, and ends" : "This ends";
    return h("small", {}, `${stops} the sandbox's processes. It can be taken back, but for files marked as left out.`);
  }

  #name() {
    return this.#agent ? `“${this.#agent.title}”` : "the agent";
  }
}

/** @param {HTMLTextAreaElement} box */
function submitOnEnter(box) {
  box.addEventListener("keydown", (event) => {
    if (!isSendKey(event)) return;
    event.preventDefault();
    if (!event.repeat) box.form?.requestSubmit();
  });
}
