// One agent's page: joins its feed to the transcript, the message box and the panes.

import { button, cause, fill, h } from "../page/dom.js";
import { state } from "../page/words.js";
import { Feed } from "../server/feed.js";
import { noticeNew, outbox } from "../server/outbox.js";
import { Composer } from "../talk/composer.js";
import { Standing } from "../talk/standing.js";
import { Transcript } from "../talk/transcript.js";
import { Waiting } from "../talk/waiting.js";
import { changesPane } from "../work/changes.js";
import { filesPane } from "../work/files.js";
import { header } from "./header.js";

/** `refresh` says that the files may have changed, and gives the agent if it has changed too.
 * @typedef {{element: HTMLElement, refresh: (agent?: Agent) => void}} Pane */

/** A pane wakes the sandbox, so it exists only while it is open. @param {string} id @param {AbortSignal} signal */
function panes(id, signal) {
  const element = h("section", { class: "pane", hidden: true });
  /** @type {Pane | undefined} */
  let pane;
  let life = new AbortController();
  /** @param {string} label @param {string} icon @param {(id: string, signal: AbortSignal) => Pane} make */
  const tab = (label, icon, make) => {
    const toggle = () => {
      const opening = own.ariaPressed !== "true";
      life.abort();
      life = new AbortController();
      pane = opening ? make(id, AbortSignal.any([signal, life.signal])) : undefined;
      for (const other of tabs) other.ariaPressed = `${opening && other === own}`;
      [element.hidden, element.ariaLabel] = [!opening, label];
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
  const [side, composer, standing] = [panes(id, signal), new Composer(id), new Standing(id)];
  const waiting = new Waiting(id, composer, (missed) => standing.set({ missed }));
  const transcript = new Transcript(feed, (row) => waiting.put(row));
  const top = header(id, side.tabs, () => {
    localStorage.removeItem(`draft:${id}`);
    list.tell(id);
    location.hash = "#/";
  });
  const desk = h("div", { class: "desk" }, standing.element, waiting.element, composer.element);
  const talk = h("div", { class: "talk" }, transcript.element, desk);
  const page = h("main", { class: "agent" }, top.element, h("div", { class: "split" }, talk, side.element));

  /** @param {Row} row */
  const put = (row) => {
    if (row.role === "user" && !waiting.has(row.id)) noticeNew(id, row);
    transcript.put(row);
    waiting.put(row);
    if (row.parts.some((part) => part.output)) side.refresh();
  };

  /** @param {Agent} agent */
  const status = (agent) => {
    document.title = `${state(agent)} · ${agent.title}`;
    list.tell(id, agent);
    standing.set({ agent, explained: transcript.endsInFailure() });
    top.show(agent);
    for (const part of [transcript, composer, waiting]) part.status(agent);
    side.refresh(agent);
  };

  /** @param {Event} event */
  const onOutbox = (event) => {
    const { agent, row } = /** @type {CustomEvent} */ (event).detail;
    // Until the stream brings the row, the answer stands in for it.
    if (agent === id) waiting.put(row && feed.adopt(row) ? row : undefined);
  };

  const open = async () => {
    const known = list.agents.find((agent) => agent.id === id);
    if (known) top.show(known);
    outbox.addEventListener("change", onOutbox, { signal });
    const link = (/** @type {boolean} */ connected) => standing.set({ connected });
    await transcript.open();
    await feed.follow({ row: put, grown: (row, place) => transcript.grown(row, place), status, link });
  };
  open().catch((error) => {
    const back = h("a", { class: "button", href: "#/" }, "Back to the list");
    page.className = "centred";
    fill(page, h("div", { class: "empty" }, h("h1", {}, "This agent cannot be shown"), h("p", {}, cause(error)), back));
  });
  return page;
}
