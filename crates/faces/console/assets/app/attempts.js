// The attempts at one task, side by side, and the choice of one.

import { Patch } from "../panes/patch.js";
import { lineCounts } from "../review/counts.js";
import { call, coalesce, retry } from "../server/api.js";
import { ask, choice } from "../ui/dialog.js";
import { button, describeError, fill, h, icon, toast } from "../ui/dom.js";
import { checkResult, count } from "../ui/format.js";
import { cachedShare, contextUse, cost } from "../ui/usage.js";
import { badge } from "./list-row.js";

/** Counting the changes may have to wake the sandbox. */
const DIFFSTAT_SECONDS_MAX = 120;
/** With more attempts, a diff is read only when it is unfolded. */
const UNFOLDED_ATTEMPTS_MAX = 4;

const FACTS = ["Model", "Check", "Changes", "Steps", "Tokens", "Cost", "Cached", "Context"];

const OTHERS = {
  retire: "Retire them: they stop for good, and can still be read",
  erase: "Erase them, with their files. This cannot be undone",
  keep: "Leave them as they are",
};

/** @param {Agent} agent */
const nameOf = (agent) => `Attempt ${agent.attempt?.number}`;

/** @param {Agent} first @param {() => unknown} onChoose @param {AbortSignal} signal */
function column(first, onChoose, signal) {
  const path = `api/agents/${first.id}`;
  const status = h("small");
  const facts = Object.fromEntries(FACTS.map((name) => [name, h("dd")]));
  const choose = button("Choose", onChoose, { look: "primary" });
  const patch = new Patch("No changes yet.");
  /** Changes whenever the files may have. Empty until there are files. */
  let revision = "";
  let patchRevision = "";

  const showFailure = (/** @type {unknown} */ error) =>
    fill(facts.Changes, h("span", { class: "error-text" }, describeError(error)));
  const readChanges = async () => {
    if (!revision) return;
    try {
      /** @type {{files: {added: number, removed: number}[]}} */
      const { files } = await retry(
        () => call("GET", `${path}/diffstat?renames=true`, { signal, seconds: DIFFSTAT_SECONDS_MAX }),
        showFailure,
      );
      fill(facts.Changes, count(files.length, "file"), lineCounts(files));
    } catch (error) {
      return showFailure(error);
    }
    if (!diff.open || (patch.isLoaded && patchRevision === revision)) return;
    patchRevision = revision;
    await patch.load(`${path}/diff?renames=true`, signal);
  };
  const update = coalesce(readChanges, 0, signal);
  const open = (first.attempt?.of ?? 0) <= UNFOLDED_ATTEMPTS_MAX;
  const diff = h("details", { class: "diff", open, ontoggle: update }, h("summary", {}, "Diff"), patch.element);

  /** @param {Agent} agent @param {boolean} isChosen */
  const show = (agent, isChosen) => {
    fill(status, badge(agent), isChosen && h("span", { class: "tag steer" }, "chosen"));
    const texts = {
      Model: agent.model ?? "",
      Check: checkResult(agent) || "none",
      Steps: `${agent.steps ?? 0}`,
      Tokens: agent.usage.totalTokens.toLocaleString("en"),
      Cost: cost(agent),
      Cached: cachedShare(agent),
      Context: contextUse(agent),
    };
    for (const [name, text] of Object.entries(texts)) {
      const cell = facts[name];
      if (cell.textContent !== text) cell.textContent = text;
    }
    facts.Check.className = checkResult(agent);
    facts.Check.title = agent.check?.command ?? "";
    choose.disabled = agent.retired || agent.checkpoint === undefined;
    const now = agent.checkpoint === undefined ? "" : `${agent.checkpoint} ${agent.status}`;
    if (now === revision) return;
    revision = now;
    update();
  };
  const element = h(
    "section",
    { class: "attempt", "aria-label": nameOf(first) },
    h("header", {}, h("h2", {}, h("a", { href: `#/agents/${first.id}` }, nameOf(first))), status, choose),
    h("dl", {}, ...Object.entries(facts).flatMap(([name, cell]) => [h("dt", {}, name), cell])),
    diff,
  );
  return { element, show };
}

/** @param {Agent} chosen */
function askToChoose(chosen) {
  const others = choice("The other attempts", OTHERS);
  const name = nameOf(chosen).toLowerCase();
  const action = async () => {
    const fate = others.value();
    // Read again, so that a retry skips what is done, and nothing goes if the chosen one has been erased.
    /** @type {{agents: Agent[]}} */
    const { agents } = await call("GET", `api/agents/${chosen.id}/attempts`);
    for (const { id, retired } of agents.filter(({ id }) => id !== chosen.id)) {
      if (fate === "erase") await call("DELETE", `api/agents/${id}`);
      else if (fate === "retire" && !retired) await call("POST", `api/agents/${id}/retire`);
    }
    toast(`Chose ${name} of “${chosen.title}”.`);
    if (others.element.isConnected) location.hash = `#/agents/${chosen.id}`;
  };
  return ask(
    { title: `Choose ${name}?`, verb: "Choose", action },
    h("p", {}, "You go on with this one. To take its changes into your own tree, run:"),
    h("pre", { class: "quote" }, `towline apply ${chosen.id.slice(0, 8)}`),
    others.element,
  );
}

/** @param {string} id any of the attempts @param {import("../server/agents.js").AgentStore} store
 * @param {AbortSignal} signal */
export function attemptsPage(id, store, signal) {
  const title = h("h1", { class: "clipped" }, "Attempts");
  const note = h("small", { role: "status" }, "Reading…");
  const columns = h("div", { class: "attempts" });
  /** By the agent's id. @type {Map<string, ReturnType<typeof column>>} */
  const views = new Map();

  /** @param {Agent[]} agents */
  const show = (agents) => {
    const attempts = agents.filter(({ attempt }) => attempt);
    const remaining = attempts.filter(({ retired }) => !retired);
    const elements = attempts.map((agent) => {
      const view = views.get(agent.id) ?? column(agent, () => askToChoose(agent), signal);
      views.set(agent.id, view);
      view.show(agent, attempts.length > 1 && remaining.length === 1 && remaining[0] === agent);
      return view.element;
    });
    fill(columns, ...elements, !elements.length && h("p", { class: "empty" }, "This agent was started alone."));
    const planned = attempts[0]?.attempt?.of ?? 0;
    title.textContent = attempts[0]?.title ?? "Attempts";
    say(`${attempts.length < planned ? `${attempts.length} of ` : ""}${count(planned, "attempt")}`, false);
  };

  /** Unchanged text is left alone, or a screen reader would say it at each change.
   * @param {string} text @param {boolean} isError */
  const say = (text, isError) => {
    if (note.textContent !== text) fill(note, h("div", { class: isError ? "clipped error-text" : "clipped" }, text));
  };

  /** The group as it was last read. What the store has heard since is newer. @type {Agent[]} */
  let group = [];
  const draw = () => {
    if (!group.length) return;
    const name = group[0].attempt?.group;
    const heard = store.agents.filter(({ attempt }) => attempt && attempt.group === name);
    const all = new Map([...group, ...heard].map((agent) => [agent.id, agent]));
    const agents = [...all.values()].filter((agent) => !store.isErased(agent.id));
    show(agents.sort((a, b) => (a.attempt?.number ?? 0) - (b.attempt?.number ?? 0)));
  };
  const showFailure = (/** @type {unknown} */ error) => say(describeError(error), true);
  const readGroup = async () => {
    group = (await retry(() => call("GET", `api/agents/${id}/attempts`, { signal }), showFailure)).agents;
    draw();
  };
  const read = coalesce(() => readGroup().catch(showFailure), 0, signal);
  store.addEventListener("change", draw, { signal });
  store.addEventListener("ready", read, { signal });
  read();

  const back = h("a", { class: "back button bare", href: "#/" }, icon("back"), h("span", {}, "Agents"));
  const top = h("header", { class: "top" }, back, h("div", { class: "name" }, title, note));
  return h("main", { class: "agent" }, top, columns);
}
