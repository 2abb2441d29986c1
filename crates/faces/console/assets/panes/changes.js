// The review of the agent's work: the changed files, their diff, and comments on its lines.

import { Commenting } from "../review/commenting.js";
import { Comments, wordsOf } from "../review/comments.js";
import { pathOf } from "../review/diff.js";
import { reviewLayout } from "../review/layout.js";
import { sendBar } from "../review/send.js";
import { checkpointBeforeLastMessage } from "../review/since.js";
import { FileTree } from "../review/tree.js";
import { coalesce } from "../server/api.js";
import { downloadAnswer } from "../server/file-transfers.js";
import { button, h } from "../ui/dom.js";
import { Patch } from "./patch.js";
import { startDownload } from "./transfers.js";

/** The pause between two reads, since each one compares all the files. */
const READ_GAP_MILLISECONDS = 2000;
const NO_CHANGES = "No changes yet. All that the agent adds, edits or removes shows here.";
const NO_CHANGES_SINCE = "Nothing has changed since your last message.";

/** @param {string} id @param {() => Row[]} rows those of the transcript that the page has @param {AbortSignal} signal
 * @returns {Pane} */
export function changesPane(id, rows, signal) {
  const element = h("div", { class: "review" });
  const follow = () => tree.mark(patch.current);
  const scroller = h("div", { class: "body", tabindex: -1, onscroll: follow, onfocusin: follow });
  const onComment = (/** @type {boolean} */ isTyping) => (isTyping ? bar.show() : patch.show());
  const comments = new Comments(id, onComment, signal);
  const commenting = new Commenting(comments);
  const onShown = () => {
    const commented = comments.list().filter(wordsOf);
    tree.show(
      patch.listed,
      commented.map(({ path }) => path),
    );
    follow();
    bar.show();
  };
  const patch = new Patch(NO_CHANGES, { scroller, commenting, onShown });
  const layout = reviewLayout(element, scroller, (isSplit) => patch.setSplit(isSplit), signal);

  /** @param {import("../review/diff.js").ChangedFile} file */
  const reveal = (file) => {
    layout.showTree(false);
    return patch.reveal(file);
  };
  const tree = new FileTree(reveal);
  const filter = h("input", { type: "search", placeholder: "Filter by path", "aria-label": "Filter by path" });
  filter.addEventListener("input", () => patch.setFilter(filter.value));

  const bar = sendBar(id, comments, {
    hasFiles: () => patch.files.length > 0,
    positioned: () => commenting.positioned(patch.files),
    async reveal(comment) {
      const file = patch.files.find((file) => pathOf(file) === comment.path);
      if (file && !patch.listed.includes(file)) patch.setFilter((filter.value = ""));
      layout.showTree(false);
      if (file) await patch.reveal(file);
      commenting.focus(comment.id);
    },
    onSent() {
      layout.narrow();
      scroller.focus({ preventScroll: true });
    },
  });

  const scope = h(
    "select",
    { "aria-label": "Which changes", onchange: () => read() },
    h("option", { value: "all" }, "All changes"),
    h("option", { value: "since" }, "Since my last message"),
  );
  const read = async () => {
    const chosen = scope.value;
    try {
      const from = chosen === "since" ? await checkpointBeforeLastMessage(id, rows(), signal) : undefined;
      if (chosen !== scope.value) return;
      patch.emptyNote = chosen === "since" ? NO_CHANGES_SINCE : NO_CHANGES;
      await patch.load(`api/agents/${id}/diff${from === undefined ? "" : `?from=${from}`}`, signal);
    } catch (error) {
      patch.fail(error);
    }
  };
  const update = coalesce(read, READ_GAP_MILLISECONDS, signal);
  update();

  const download = () => {
    const { path = `api/agents/${id}/diff` } = patch;
    startDownload(`towline-${id.slice(0, 8)}.patch`, undefined, (progress) => downloadAnswer(path, progress));
  };
  const actions = h(
    "div",
    { class: "actions" },
    layout.split,
    layout.widen,
    button("Refresh", read, { icon: "retry", look: "bare" }),
    button("Patch", download, { icon: "download", look: "bare", title: "Download the patch" }),
  );
  scroller.append(patch.element);
  element.append(
    h("header", {}, layout.tree, patch.total, scope, actions),
    h("div", { class: "columns" }, h("div", { class: "changed-files" }, filter, tree.element), scroller),
    bar.element,
  );

  /** @param {Agent} [agent] */
  const refresh = (agent) => {
    bar.show(agent);
    update();
  };
  return { element, refresh };
}
