// Puts checkpoints into the transcript, after the parts that they follow. Only those of rows on the page are read.

import { coalesce } from "../server/api.js";
import { checkpointsOfRows, checkpointsSince } from "../server/checkpoints.js";
import { button, showError } from "../ui/dom.js";
import { stepView } from "./step.js";

/** @typedef {import("../chat/row.js").RowView} RowView */

/** The pause between two reads, so that steps which come quickly share one. */
const READ_GAP_MILLISECONDS = 100;

/** The others repeat the checkpoint before them, unless something else has changed the files.
 * @param {Checkpoint} checkpoint */
function isWorthShowing({ kind, changedFiles, inConversation }) {
  return inConversation && (["step", "turn-end", "sync"].includes(kind) || (kind === "outside" && changedFiles > 0));
}

export class TranscriptSteps {
  #id;
  #actions;
  #signal;
  /** The agent's rows that are on the page, by id, with the elements of their checkpoints by number.
   * @type {Map<string, {view: RowView, steps: Map<number, HTMLElement>}>} */
  #rows = new Map();
  /** The rows whose checkpoints have not been read yet. @type {Set<string>} */
  #unread = new Set();
  /** The agent's newest checkpoint, and the newest that has been shown. -1 stands for none. */
  #newest = -1;
  /** @type {number | undefined} */
  #seen;
  #update;

  /** @param {string} id @param {import("./actions.js").Actions} actions @param {AbortSignal} signal */
  constructor(id, actions, signal) {
    this.#id = id;
    this.#actions = actions;
    this.#signal = signal;
    this.#update = coalesce(() => this.#read().catch(showError), READ_GAP_MILLISECONDS, signal);
  }

  /** A row is on the page. A message may get its checkpoint after its place. @param {RowView} view @param {Row} row */
  put(view, row) {
    if (row.role === "assistant" && !this.#rows.has(row.id)) {
      this.#rows.set(row.id, { view, steps: new Map() });
      this.#unread.add(row.id);
      this.#update();
    } else if (row.role === "user" && row.metadata.checkpoint !== undefined) {
      view.offerAction(() =>
        button("Edit and resend", () => this.#actions.edit(row), { icon: "edit", look: "bare needs-live" }),
      );
    }
  }

  /** @param {RowView} view */
  remove(view) {
    this.#rows.delete(view.id);
    this.#unread.delete(view.id);
  }

  /** @param {Agent} agent */
  status({ checkpoint = -1 }) {
    this.#newest = checkpoint;
    this.#seen ??= checkpoint;
    this.#update();
  }

  async #read() {
    // Reading before the first status could miss a checkpoint that is made between the two.
    if (this.#seen === undefined || this.#newest < 0) return;
    const newest = this.#newest;
    if (newest > this.#seen) {
      const added = await checkpointsSince(this.#id, this.#seen, this.#signal);
      if (added) added.filter(isWorthShowing).forEach((checkpoint) => this.#show(checkpoint));
      else this.#unread = new Set(this.#rows.keys());
      this.#seen = newest;
    }
    const ids = [...this.#unread];
    this.#unread.clear();
    const found = (await checkpointsOfRows(this.#id, ids, this.#signal)).filter(isWorthShowing);
    const kept = new Set(found.map(({ number }) => number));
    for (const { steps } of ids.flatMap((id) => this.#rows.get(id) ?? [])) {
      for (const [number, element] of steps) if (!kept.has(number) && steps.delete(number)) element.remove();
    }
    found.forEach((checkpoint) => this.#show(checkpoint));
  }

  /** @param {Checkpoint} checkpoint */
  #show(checkpoint) {
    const row = this.#rows.get(checkpoint.rowId ?? "");
    if (!row || row.steps.has(checkpoint.number)) return;
    const element = stepView(this.#id, checkpoint, this.#actions, this.#signal);
    row.steps.set(checkpoint.number, element);
    row.view.slotAfter(checkpoint.parts ?? 0).append(element);
  }
}
