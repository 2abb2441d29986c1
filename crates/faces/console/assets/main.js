// Signs in, then shows the list beside the page that the URL names.

import { showAgent } from "./app/agent.js";
import { List } from "./app/list.js";
import { followLink, signInPage } from "./app/sign-in.js";
import { startPage } from "./app/start.js";
import { fill, h } from "./ui/dom.js";
import { resumeSending } from "./server/outbox.js";
import { SESSION_KEY, forgetTicket, hasSession, showSignIn } from "./server/session.js";

const root = /** @type {HTMLElement} */ (document.getElementById("console"));

function run() {
  const list = new List();
  let view = new AbortController();
  const route = () => {
    view.abort();
    view = new AbortController();
    const id = location.hash.match(/^#\/agents\/([\w-]+)\/?$/)?.[1]?.toLowerCase();
    document.title = "Towline";
    // A phone shows one of the two at a time.
    root.className = id || location.hash === "#/new" ? "at-main" : "at-list";
    list.choose(id);
    fill(root, list.element, id ? showAgent(id, list, view.signal) : startPage(list));
    if (!matchMedia("(pointer: coarse)").matches) root.querySelector("textarea")?.focus();
  };
  addEventListener("hashchange", route);
  addEventListener("signed-out", () => {
    removeEventListener("hashchange", route);
    view.abort();
  });
  addEventListener("keydown", (event) => {
    const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (event.key !== "/" || typing || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    [...root.querySelectorAll("textarea")].at(-1)?.focus();
  });
  resumeSending();
  route();
}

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
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  document.title = "Towline";
  root.className = "";
  fill(root, h("main", { class: "centred" }, signInPage(/** @type {CustomEvent} */ (event).detail)));
});

const failure = await followLink();
if (hasSession()) run();
else showSignIn(failure);
