// Signs in, then shows the list beside the page that the URL names.

import { showAgent } from "./app/agent.js";
import { attemptsPage } from "./app/attempts.js";
import { List } from "./app/list.js";
import { followLink, signInPage } from "./app/sign-in.js";
import { startPage } from "./app/start.js";
import { turnPage } from "./ui/dialog.js";
import { fill, h } from "./ui/dom.js";
import { resumeSending } from "./server/outbox.js";
import { SESSION_KEY, forgetTicket, hasSession, showSignIn } from "./server/session.js";

const root = /** @type {HTMLElement} */ (document.getElementById("console"));

function run() {
  const list = new List();
  const route = () => {
    const signal = turnPage();
    const [, id, attempts] = location.hash.toLowerCase().match(/^#\/agents\/([\w-]+)(\/attempts)?\/?$/) ?? [];
    document.title = "Towline";
    // A phone shows one of the two at a time.
    root.className = id || location.hash === "#/new" ? "at-main" : "at-list";
    list.choose(id);
    const page = !id ? startPage(list) : attempts ? attemptsPage(id, signal) : showAgent(id, list, signal);
    fill(root, list.element, page);
    if (!matchMedia("(pointer: coarse)").matches) root.querySelector("textarea")?.focus();
  };
  addEventListener("hashchange", route);
  addEventListener("signed-out", () => removeEventListener("hashchange", route));
  addEventListener("keydown", (event) => {
    const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (event.key !== "/" || typing || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    [...root.querySelectorAll("textarea")].at(-1)?.focus();
  });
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
  if (hasSession()) location.reload();
  else showSignIn();
});
addEventListener("signed-out", (event) => {
  forgetTicket();
  // Every suspended request fires this event. Drawing the form again would wipe a half-typed token.
  if (root.querySelector(".sign-in")) return;
  turnPage();
  document.title = "Towline";
  root.className = "";
  fill(root, h("main", { class: "centred" }, signInPage(/** @type {CustomEvent} */ (event).detail)));
});

const failure = await followLink();
if (hasSession()) run();
else showSignIn(failure);
