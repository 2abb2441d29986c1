// How the review uses the window: wide or beside the conversation, side by side or unified, and its tree of files.

import { button } from "../ui/dom.js";

/** In a narrower diff, side by side leaves too few characters for a line. */
const SPLIT_PIXELS_MIN = 640;
const WIDE_KEY = "review:wide";
const UNIFIED_KEY = "review:unified";

/** @param {HTMLElement} pane @param {HTMLElement} scroller @param {(isSplit: boolean) => void} onSplit
 * @param {AbortSignal} signal */
export function reviewLayout(pane, scroller, onSplit, signal) {
  const chosen = { [WIDE_KEY]: !!localStorage.getItem(WIDE_KEY), [UNIFIED_KEY]: !!localStorage.getItem(UNIFIED_KEY) };
  let isSplit = false;

  const apply = () => {
    pane.classList.toggle("wide", chosen[WIDE_KEY]);
    // The tree may be covering the diff.
    if (scroller.offsetWidth) isSplit = !chosen[UNIFIED_KEY] && scroller.offsetWidth >= SPLIT_PIXELS_MIN;
    widen.ariaPressed = `${chosen[WIDE_KEY]}`;
    split.ariaPressed = `${isSplit}`;
    onSplit(isSplit);
  };
  /** @param {keyof typeof chosen} key @param {boolean} value */
  const choose = (key, value) => {
    chosen[key] = value;
    apply();
    if (value) localStorage.setItem(key, "true");
    else localStorage.removeItem(key);
  };
  /** Only a press of Widen is remembered, since a wide review hides the list and the conversation.
   * @param {boolean} isWide */
  const setWideOnce = (isWide) => {
    chosen[WIDE_KEY] = isWide;
    apply();
  };
  const toggleSplit = () => {
    const wantsSplit = !isSplit;
    choose(UNIFIED_KEY, !wantsSplit);
    if (wantsSplit && !isSplit) setWideOnce(true);
  };
  /** Where the pane is too narrow for both, the tree covers the diff. @param {boolean} isShown */
  const showTree = (isShown) => {
    pane.classList.toggle("shows-tree", isShown);
    tree.ariaPressed = `${isShown}`;
  };

  const tree = button("Changed files", () => showTree(tree.ariaPressed !== "true"), { icon: "list", look: "bare to-tree" });
  const split = button("Side by side", toggleSplit, { icon: "columns", look: "bare to-split" });
  const widen = button("Widen", () => choose(WIDE_KEY, !chosen[WIDE_KEY]), { icon: "widen", look: "bare to-wide" });
  showTree(false);
  const resizes = new ResizeObserver(apply);
  resizes.observe(scroller);
  signal.addEventListener("abort", () => resizes.disconnect());
  pane.classList.toggle("wide", chosen[WIDE_KEY]);
  return { tree, split, widen, showTree, narrow: () => setWideOnce(false) };
}
