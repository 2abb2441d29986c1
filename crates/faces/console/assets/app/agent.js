// One agent's page: joins its feed to the transcript, the message box and the panes.

import { button, describeError, fill, h } from "../ui/dom.js";
import { state } from "../ui/format.js";
import { Feed } from "../server/feed.js";
import { markEchoed, outbox } from "../server/outbox.js";
import { Composer } from "../chat/composer.js";
import { Banner } from "../chat/banner.js";
import { forgetDraft } from "../chat/draft.js";
import { PinnedPlan } from "../chat/plan.js";
import { Question } from "../chat/question.js";
import { Transcript } from "../chat/transcript.js";
import { Waiting } from "../chat/waiting.js";
import { Actions } from "../checkpoints/actions.js";
import { checkpointsPane } from "../checkpoints/pane.js";
import { TranscriptSteps } from "../checkpoints/transcript-steps.js";
import { changesPane } from "../panes/changes.js";
import { filesPane } from "../panes/files.js";
import { forgetComments } from "../review/comments.js";
import { header } from "./header.js";
import { originLine } from "./origin.js";

/** A pane makes requests and may wake the sandbox, so it exists only while it is open.
 * @param {string} id @param {Actions} actions @param {() => Row[]} rows @param {AbortSignal} signal */
function panes(id, actions, rows, signal) {
  const element = h("section", { class: "pane", hidden: true });
  /** @type {Pane | undefined} */
  let pane;
  /** @type {Agent | undefined} */
  let latest;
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
      pane?.refresh(latest);
    };
    const own = Object.assign(button(label, toggle, { icon }), { ariaPressed: "false" });
    return own;
  };
  /** @type {HTMLElement[]} */
  const tabs = [
    tab("Changes", "changes", (id, signal) => changesPane(id, rows, signal)),
    tab("Files", "folder", filesPane),
    tab("Checkpoints", "history", (id, signal) => checkpointsPane(id, actions, signal)),
  ];
  /** @type {Pane["refresh"]} */
  const refresh = (agent) => {
    latest = agent ?? latest;
    pane?.refresh(agent);
  };
  return { element, tabs, refresh };
}

/** @param {string} id @param {import("./list.js").List} list @param {AbortSignal} signal */
export function showAgent(id, list, signal) {
  const feed = new Feed(id, signal);
  const composer = new Composer(id);
  const actions = new Actions(id, composer, signal);
  const steps = new TranscriptSteps(id, actions, signal);
  const side = panes(id, actions, () => [...feed.rows.values()], signal);
  const origin = originLine(signal);
  const banner = new Banner(id);
  const waiting = new Waiting(id, composer, (missed) => banner.set({ missed }));
  const plan = new PinnedPlan();
  const question = new Question(id, composer);
  const transcript = new Transcript(feed, steps, (row) => [waiting, plan].forEach((part) => part.put(row)));
  const top = header(id, side.tabs, list, () => {
    forgetDraft(`draft:${id}`);
    forgetComments(id);
    list.update(id);
    location.hash = "#/";
  });
  const inputs = [plan, banner, question, waiting, composer].map(({ element }) => element);
  const chat = h("div", { class: "chat" }, transcript.element, h("div", { class: "input-area" }, ...inputs));
  composer.acceptDrops(chat);
  const page = h(
    "main",
    { class: "agent" },
    top.element,
    origin.element,
    h("div", { class: "split" }, chat, side.element),
  );

  /** The last call that has ended. A row also comes again with each piece of a command's output.
   * @type {string | undefined} */
  let lastEnded;

  /** @param {Row} row */
  const put = (row) => {
    if (row.role === "user" && !row.metadata.fate && !waiting.has(row.id)) markEchoed(id, row);
    for (const part of [transcript, waiting, plan]) part.put(row);
    const ended = row.parts.findLastIndex((part) => part.output);
    if (ended < 0 || lastEnded === `${row.id} ${ended}`) return;
    lastEnded = `${row.id} ${ended}`;
    side.refresh();
  };

  /** @param {Agent} agent */
  const status = (agent) => {
    document.title = `${state(agent)} · ${agent.title}`;
    list.update(id, agent);
    banner.set({ agent, explained: transcript.endsInFailure() });
    top.show(agent);
    origin.show(agent);
    page.classList.toggle("retired", agent.retired);
    for (const part of [transcript, composer, waiting, plan, question, actions, steps]) part.status(agent);
    side.refresh(agent);
  };

  /** @param {Event} event */
  const onOutbox = (event) => {
    const { agent, row } = /** @type {CustomEvent} */ (event).detail;
    if (agent !== id) return;
    // Until the stream brings the row, a placeholder is shown.
    waiting.put(row && feed.addPlaceholder(row) ? row : undefined);
    question.outboxChanged();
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
