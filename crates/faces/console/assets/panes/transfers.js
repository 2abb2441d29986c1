// Uploads and downloads, with their progress and outcome, in a strip under whichever page is shown.

import { button, describeError, fill, h, save } from "../ui/dom.js";
import { size } from "../ui/format.js";

/** A parked sandbox is woken first, which can take a while. */
const STALL_SECONDS_MAX = 120;

/** @type {Set<Transfer>} */
const transfers = new Set();
const list = h("ul", { tabindex: 0 });
const clear = button("Clear", () => remove((transfer) => transfer.hasEnded), { look: "quiet" });
const strip = h("section", { class: "transfers", "aria-label": "Uploads and downloads" }, list, clear);

function draw() {
  fill(list, ...[...transfers].map(({ element }) => element).reverse());
  clear.hidden = ![...transfers].some(({ hasEnded }) => hasEnded);
  if (!transfers.size) strip.remove();
  else if (!strip.isConnected) document.body.append(strip);
}

/** @param {(transfer: Transfer) => boolean} isChosen */
function remove(isChosen) {
  for (const transfer of [...transfers].filter(isChosen)) {
    transfer.cancel();
    transfers.delete(transfer);
  }
  draw();
}

addEventListener("signed-out", () => remove(() => true));
addEventListener("beforeunload", (event) => {
  if ([...transfers].some(({ hasEnded }) => !hasEnded)) event.preventDefault();
});

export class Transfer {
  element = h("li");
  hasEnded = false;
  #stop = new AbortController();
  #total;
  #status = h("small", { role: "status" }, "Waiting…");
  #amount = h("small");
  #bar;
  #cancel = button("Cancel", () => this.cancel(), { look: "quiet" });
  #actions = h("div", { class: "actions" }, this.#cancel);

  /** @param {string} label says what goes where @param {number} [totalBytes] */
  constructor(label, totalBytes) {
    this.#total = totalBytes;
    this.#bar = h("progress", { max: totalBytes || 1, "aria-label": label });
    const name = h("span", { class: "clipped", title: label }, label);
    fill(this.element, name, this.#status, this.#bar, this.#amount, this.#actions);
    transfers.add(this);
    draw();
  }

  cancel() {
    this.end("Cancelled");
  }

  /** Runs one step. It is aborted if the transfer is cancelled, or makes no progress for too long.
   * @template T @param {string} status
   * @param {(progress: import("../server/file-transfers.js").Progress) => Promise<T>} work */
  async run(status, work) {
    const { signal } = this.#stop;
    signal.throwIfAborted();
    fill(this.#status, status);
    const stall = () => this.#stop.abort(new Error(`nothing has moved for ${STALL_SECONDS_MAX} s`));
    let timer = setTimeout(stall, STALL_SECONDS_MAX * 1000);
    const onProgress = (/** @type {number} */ bytes) => {
      clearTimeout(timer);
      timer = setTimeout(stall, STALL_SECONDS_MAX * 1000);
      if (this.#total) this.#bar.value = bytes;
      this.#amount.textContent = this.#total ? `${size(bytes)} of ${size(this.#total)}` : size(bytes);
    };
    return work({ signal, onProgress }).finally(() => clearTimeout(timer));
  }

  /** Resolves if the user agrees. The question is in the strip, so it does not end with the page that led to it.
   * @param {string} question @param {string} verb @returns {Promise<void>} */
  confirm(question, verb) {
    const { signal } = this.#stop;
    signal.throwIfAborted();
    fill(this.#status, question);
    this.#bar.hidden = true;
    return new Promise((resolve, reject) => {
      signal.addEventListener("abort", () => reject(signal.reason));
      const agree = () => {
        this.#bar.hidden = false;
        fill(this.#status, "Waiting…");
        fill(this.#actions, this.#cancel);
        resolve();
      };
      fill(this.#actions, button(verb, agree, { look: "danger" }), this.#cancel);
    });
  }

  /** Only the first outcome counts. @param {string} outcome @param {unknown} [error] */
  end(outcome, error) {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.#stop.abort();
    const hadFocus = this.element.contains(document.activeElement);
    this.#status.classList.toggle("error-text", !!error);
    fill(this.#status, error ? `${outcome}. ${describeError(error)}` : outcome);
    for (const part of [this.#bar, this.#amount, this.#actions]) part.remove();
    draw();
    if (hadFocus) clear.focus();
  }
}

/** @param {string} name @param {number | undefined} bytes
 * @param {(progress: import("../server/file-transfers.js").Progress) => Promise<Blob>} read */
export function startDownload(name, bytes, read) {
  const transfer = new Transfer(name, bytes);
  transfer.run("Downloading…", read).then(
    (content) => {
      if (!transfer.hasEnded) save(name, content);
      transfer.end("Downloaded");
    },
    (error) => transfer.end("Not downloaded", error),
  );
}
