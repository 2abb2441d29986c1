// One agent's page: renders its conversation into the transcript, the message box and the panes.

import { field } from "../ui/dialog.js";
import { button, describeError, fill, h } from "../ui/dom.js";
import { drop, outbox, unsent } from "../server/outbox.js";
import { forgetAgent } from "../server/storage.js";
import { Composer } from "../chat/composer.js";
import { Banner } from "../chat/banner.js";
import { Conversation } from "../chat/conversation.js";
import { PinnedPlan } from "../chat/plan.js";
import { Question } from "../chat/question.js";
import { Transcript } from "../chat/transcript.js";
import { Waiting } from "../chat/waiting.js";
import { Actions } from "../checkpoints/actions.js";
import { checkpointsPane } from "../checkpoints/pane.js";
import { TranscriptSteps } from "../checkpoints/transcript-steps.js";
import { changesPane } from "../panes/changes.js";
import { filesPane } from "../panes/files.js";
import { markSeen } from "./attention.js";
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

/** @param {Row[]} placed */
function lastEndedCall(placed) {
  const row = placed.findLast(({ parts }) => parts.some(({ output }) => output));
  return row ? `${row.id} ${row.parts.findLastIndex(({ output }) => output)}` : "";
}

/** @param {string} id @param {import("../server/agents.js").AgentStore} store @param {AbortSignal} signal */
export function showAgent(id, store, signal) {
  const conversation = new Conversation(id, signal, { render, grow });
  const composer = new Composer(conversation);
  const actions = new Actions(id, composer, signal);
  const steps = new TranscriptSteps(id, actions, signal);
  const side = panes(id, actions, () => conversation.placed(), signal);
  const origin = originLine(signal);
  const banner = new Banner(conversation);
  const waiting = new Waiting(conversation, composer, render);
  const plan = new PinnedPlan();
  const question = new Question(conversation);
  const transcript = new Transcript(conversation, steps, signal);
  const top = header(id, side.tabs, store, () => {
    unsent(id).forEach(drop);
    forgetAgent(id);
    store.update(id);
    if (!signal.aborted) location.hash = "#/";
  });
  const inputs = [plan, banner, question, waiting, composer].map(({ element }) => element);
  const inputArea = h("div", { class: "input-area" }, ...inputs);
  const chat = h("div", { class: "chat" }, transcript.element, inputArea);
  composer.acceptDrops(chat);
  const page = h(
    "main",
    { class: "agent" },
    top.element,
    origin.element,
    h("div", { class: "split" }, chat, side.element),
  );

  /** @type {Agent | undefined} */
  let shownAgent;
  /** Names the last call that has ended. The panes read the files again after each. */
  let lastEnded = "";

  /** Makes the page show what the conversation holds. Each part leaves alone what has not changed. */
  function render() {
    const focused = inputArea.contains(document.activeElement) ? document.activeElement : null;
    const { agent } = conversation;
    const placed = conversation.placed();
    const pending = conversation.pending();
    transcript.render(placed);
    plan.render(placed, agent);
    banner.render(placed);
    question.render(pending);
    waiting.render(pending);
    if (agent && agent !== shownAgent) status((shownAgent = agent));
    const ended = lastEndedCall(placed);
    if (ended !== lastEnded) side.refresh();
    lastEnded = ended;
    if (focused instanceof HTMLElement) keepFocus(focused);
  }

  /** Stop, Resume and a waiting message's buttons go away once they have done their work, and an editor loses the focus
   * when its message moves in the list. @param {HTMLElement} control */
  function keepFocus(control) {
    if (![control, document.body].includes(/** @type {HTMLElement} */ (document.activeElement))) return;
    if (control.checkVisibility() && !control.matches(":disabled")) control.focus({ preventScroll: true });
    else if (composer.element.hidden) transcript.focus();
    else composer.catchFocus();
  }

  /** @param {Row} row @param {number} place */
  function grow(row, place) {
    transcript.grow(row, place);
  }

  /** @param {Agent} agent */
  function status(agent) {
    store.update(id, agent);
    markSeen(agent);
    top.show(agent);
    origin.show(agent);
    page.classList.toggle("retired", agent.retired);
    composer.render();
    for (const part of [actions, steps]) part.status(agent);
    side.refresh(agent);
  }

  /** @param {Event} event */
  const onWritten = (event) => /** @type {CustomEvent} */ (event).detail === id && transcript.showEnd();
  outbox.addEventListener("written", onWritten, { signal });
  const known = store.get(id);
  if (known) top.show(known);
  render();
  conversation.follow().catch((error) => {
    const back = h("a", { class: "button", href: "#/" }, "Back to the list");
    const written = [...unsent(id).map(({ message }) => message.text), composer.text].filter(Boolean).join("\n\n");
    const kept = written && field("What you had not sent", h("textarea", { readonly: true }, written));
    const heading = h("h1", {}, "This agent cannot be shown");
    page.className = "centred";
    fill(page, h("div", { class: "empty" }, heading, h("p", {}, describeError(error)), kept, back));
  });
  return page;
}
