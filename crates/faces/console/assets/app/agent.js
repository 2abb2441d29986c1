// One agent's page: joins its feed to the transcript, the message box and the panes.

import { button, describeError, fill, h } from "../ui/dom.js";
import { state } from "../ui/format.js";
import { Feed } from "../server/feed.js";
import { markEchoed, outbox } from "../server/outbox.js";
import { Composer } from "../chat/composer.js";
import { Banner } from "../chat/banner.js";
import { Transcript } from "../chat/transcript.js";
import { Waiting } from "../chat/waiting.js";
import { changesPane } from "../panes/changes.js";
import { filesPane } from "../panes/files.js";
import { header } from "./header.js";

/** `refresh` says that the files may have changed, and gives the agent if it has changed too.
 * @typedef {{element: HTMLElement, refresh: (agent?: Agent) => void}} Pane */

/** A pane makes requests and may wake the sandbox, so it exists only while it is open.
 * @param {string} id @param {AbortSignal} signal */
function panes(id, signal) {
  const element = h("section", { class: "pane", hidden: true });
  /** @type {Pane | undefined} */
  let pane;
  let opened = new AbortController();
  /** @param {string} label @param {string} icon @param {(id: string, signal: AbortSignal) => Pane} make */
  const tab = (label, icon, make) => {
    const toggle = () => {
      const opening = own.ariaPressed !== "true";
      opened.abort();
      opened = new AbortController();
      pane = opening ? make(id, AbortSignal.any([signal, opened.signal])) : undefined;
      for (const other of tabs) other.ariaPressed = `${opening && other === own}`;
      element.hidden = !opening;
      element.ariaLabel = label;
      fill(element, pane?.element);
    };
    const own = Object.assign(button(label, toggle, { icon }), { ariaPressed: "false" });
    return own;
  };
  /** @type {HTMLElement[]} */
  const tabs = [tab("Changes", "changes", changesPane), tab("Files", "folder", filesPane)];
  /** @type {Pane["refresh"]} */
  const refresh = (agent) => pane?.refresh(agent);
  return { element, tabs, refresh };
}

/** @param {string} id @param {import("./list.js").List} list @param {AbortSignal} signal */
export function showAgent(id, list, signal) {
  const feed = new Feed(id, signal);
  const side = panes(id, signal);
  const composer = new Composer(id);
  const banner = new Banner(id);
  const waiting = new Waiting(id, composer, (missed) => banner.set({ missed }));
  const transcript = new Transcript(feed, (row) => waiting.put(row));
  const top = header(id, side.tabs, () => {
    localStorage.removeItem(`draft:${id}`);
    list.update(id);
    location.hash = "#/";
  });
  const inputArea = h("div", { class: "input-area" }, banner.element, waiting.element, composer.element);
  const chat = h("div", { class: "chat" }, transcript.element, inputArea);
  const page = h("main", { class: "agent" }, top.element, h("div", { class: "split" }, chat, side.element));

  /** @param {Row} row */
  const put = (row) => {
    if (row.role === "user" && !waiting.has(row.id)) markEchoed(id, row);
    transcript.put(row);
    waiting.put(row);
    if (row.parts.some((part) => part.output)) side.refresh();
  };

  /** @param {Agent} agent */
  const status = (agent) => {
    document.title = `${state(agent)} · ${agent.title}`;
    list.update(id, agent);
    banner.set({ agent, explained: transcript.endsInFailure() });
    top.show(agent);
    for (const part of [transcript, composer, waiting]) part.status(agent);
    side.refresh(agent);
  };

  /** @param {Event} event */
  const onOutbox = (event) => {
    const { agent, row } = /** @type {CustomEvent} */ (event).detail;
    // Until the stream brings the row, a placeholder is shown.
    if (agent === id) waiting.put(row && feed.addPlaceholder(row) ? row : undefined);
  };

  const open = async () => {
    const known = list.agents.find((agent) => agent.id === id);
    if (known) top.show(known);
    outbox.addEventListener("change", onOutbox, { signal });
    const connection = (/** @type {boolean} */ connected) => banner.set({ connected });
    await transcript.open();
    await feed.follow({ row: put, delta: (row, place) => transcript.delta(row, place), status, connection });
  };
  open().catch((error) => {
    const back = h("a", { class: "button", href: "#/" }, "Back to the list");
    page.className = "centred";
    fill(
      page,
      h("div", { class: "empty" }, h("h1", {}, "This agent cannot be shown"), h("p", {}, describeError(error)), back),
    );
  });
  return page;
}
