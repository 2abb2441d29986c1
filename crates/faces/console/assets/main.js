// Signs in, then shows the list beside the page that the URL names.

import { showAgent } from "./app/agent.js";
import { attemptsPage } from "./app/attempts.js";
import { drawTitle, notifyOfAgents } from "./app/attention.js";
import { List } from "./app/list.js";
import { shortIdPage } from "./app/short-id.js";
import { followLink, signInPage } from "./app/sign-in.js";
import { startPage } from "./app/start.js";
import { AgentStore } from "./server/agents.js";
import { resumeSending } from "./server/outbox.js";
import { SESSION_KEY, forgetTicket, hasSession, showSignIn } from "./server/session.js";
import { claimStorage, storedAccount } from "./server/storage.js";
import { turnPage } from "./ui/dialog.js";
import { describeError, fill, h, toast } from "./ui/dom.js";

const ID_CHARACTERS = 36;

const root = /** @type {HTMLElement} */ (document.getElementById("console"));
const trouble = /** @type {HTMLElement} */ (document.getElementById("trouble"));
const signedIn = new AbortController();

function address() {
  const [, id, rest = ""] = location.hash.toLowerCase().match(/^#\/agents\/([\w-]+)(\/attempts)?\/?$/) ?? [];
  return { id: /** @type {string | undefined} */ (id), rest };
}

function run() {
  const { signal } = signedIn;
  const account = storedAccount();
  if (account) claimStorage(account);
  const store = new AgentStore(account?.id ?? "", signal);
  const list = new List(store, signal);

  const drawStatus = () => {
    const { id, rest } = address();
    drawTitle(store, id, !!rest);
    const text = store.trouble && `${describeError(store.trouble)}. What is shown may be out of date.`;
    if (trouble.textContent !== text) trouble.textContent = text;
  };

  /** @param {AbortSignal} signal */
  const page = (signal) => {
    const { id, rest } = address();
    if (!id) return startPage(store, signal);
    if (id.length < ID_CHARACTERS) return shortIdPage(id, rest, signal);
    return rest ? attemptsPage(id, store, signal) : showAgent(id, store, signal);
  };

  const route = () => {
    const { id } = address();
    // A phone shows one of the two at a time.
    root.className = id || location.hash === "#/new" ? "at-main" : "at-list";
    store.setOpen(id?.length === ID_CHARACTERS ? id : undefined);
    fill(root, list.element, page(turnPage()));
    list.choose(id);
    drawStatus();
    if (!matchMedia("(pointer: coarse)").matches) root.querySelector("textarea")?.focus();
  };

  /** @param {KeyboardEvent} event */
  const onKey = (event) => {
    const within = (/** @type {string} */ selector) => event.target instanceof Element && event.target.closest(selector);
    const isCommand = /Mac|iP/.test(navigator.platform) ? event.metaKey : event.ctrlKey;
    if (event.key === "k" && isCommand && !within("dialog")) {
      event.preventDefault();
      // A narrow window has to show the list first.
      if (list.element.checkVisibility()) return list.focusSearch();
      addEventListener("hashchange", () => list.focusSearch(), { once: true });
      location.hash = "#/";
    } else if (event.key === "/" && !event.ctrlKey && !event.metaKey && !within("input, textarea, select, dialog")) {
      event.preventDefault();
      /** @type {HTMLElement | null} */ (root.querySelector(".composer textarea, .start textarea"))?.focus();
    }
  };

  store.addEventListener("change", drawStatus, { signal });
  addEventListener("hashchange", route, { signal });
  addEventListener("keydown", onKey, { signal });
  notifyOfAgents(store, signal);
  resumeSending();
  route();
}

// After a first click, a dialog or another row may be under the pointer, so a double click presses only once.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof Element && event.target.closest("button, dialog label"))) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
// A link that is pasted into an open tab changes only the fragment.
addEventListener("hashchange", () => location.hash.startsWith("#sign-in=") && location.reload());
// Another tab has signed in or out.
addEventListener("storage", ({ key }) => {
  if (key !== SESSION_KEY && key !== null) return;
  if (hasSession()) return location.reload();
  showSignIn();
  sessionStorage.clear();
});
addEventListener("signed-out", (event) => {
  forgetTicket();
  // Every suspended request fires this event. Drawing the form again would wipe a half-typed token.
  if (signedIn.signal.aborted) return;
  signedIn.abort();
  turnPage();
  trouble.textContent = "";
  document.title = "Towline";
  root.className = "";
  fill(root, h("main", { class: "centred" }, signInPage(/** @type {CustomEvent} */ (event).detail)));
});

const failure = await followLink();
if (hasSession()) {
  if (failure) toast(`${failure}.`);
  run();
} else showSignIn(failure);
