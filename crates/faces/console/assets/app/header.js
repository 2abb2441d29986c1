// The open agent's title, status and actions.

import { ask, field, pageSignal } from "../ui/dialog.js";
import { button, fill, h, icon, toast } from "../ui/dom.js";
import { checkResult, count, isActive } from "../ui/format.js";
import { usageSummary } from "../ui/usage.js";
import { call } from "../server/api.js";
import { pullRequestButton } from "./pull-request.js";
import { badge } from "./list-row.js";
import { askToChangeModel } from "./model.js";
import { askToSync, showCommands } from "./take-home.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {Agent} agent */
function askToRename({ id, title }) {
  const input = h("input", { required: true, value: title });
  const action = async () => {
    const { agent } = await call("PATCH", `api/agents/${id}`, { body: { title: input.value } });
    if (!input.isConnected) toast(`Renamed “${title}” to “${agent.title}”.`);
  };
  const closed = ask({ title: "Rename this agent", verb: "Rename", action }, field("Title", input));
  input.select();
  return closed;
}

/** @param {Agent} agent @param {boolean} archived */
async function setArchived({ id, title }, archived) {
  await call("PATCH", `api/agents/${id}`, { body: { archived } });
  toast(archived ? `Archived “${title}”. A search or the filter Archived finds it.` : `“${title}” is back in the list.`);
}

/** @param {string} id @param {HTMLElement[]} tabs @param {import("../server/agents.js").AgentStore} store
 * @param {() => void} onErased */
export function header(id, tabs, store, onErased) {
  const path = `api/agents/${id}`;
  const signal = pageSignal();
  const title = h("h1", { class: "clipped" }, "Opening the agent…");
  const facts = h("small", { class: "facts" });
  /** @param {string} verb @param {() => unknown} action @param {Child[]} consequences */
  const confirm = (verb, action, ...consequences) => {
    menu.hidePopover();
    return ask({ title: `${verb} this agent?`, verb, danger: true, action }, ...consequences);
  };
  const retire = button("Retire…", () => {
    const consequence = h("p", {}, "It stops for good. Its transcript and its changes can still be read.");
    const action = () => call("POST", `${path}/retire`).then(() => toast(`Retired “${title.textContent}”.`));
    return confirm("Retire", action, consequence);
  });
  const eraseNow = async () => {
    await call("DELETE", path);
    toast(`Erased “${title.textContent}”.`);
    onErased();
  };
  const erase = button("Erase…", () => {
    const warning = h("p", { role: "alert" }, "Looking for work that was not applied or pushed…");
    const consequence = h("p", {}, "Its transcript and its files are removed. This cannot be undone.");
    const closed = confirm("Erase", eraseNow, warning, consequence);
    const agree = /** @type {HTMLButtonElement} */ (warning.closest("form")?.querySelector("button.danger"));
    agree.disabled = true;
    call("GET", `${path}/unsaved`)
      .catch(() => ({ unsaved: true, reason: "It may have work that was not applied or pushed." }))
      .then(({ unsaved, reason }) => {
        if (unsaved) warning.textContent = reason;
        else warning.remove();
        agree.disabled = false;
      });
    return closed;
  });
  const endProcesses = button("End its processes", async () => {
    menu.hidePopover();
    await call("POST", `${path}/stop`);
    toast(`Ended the processes of “${title.textContent}”.`);
  });
  /** @type {Agent | undefined} */
  let shown;
  /** @param {string} label @param {(agent: Agent) => unknown} open */
  const opening = (label, open) =>
    button(label, () => {
      menu.hidePopover();
      return shown && open(shown);
    });
  const takeHome = opening("Take the work home…", showCommands);
  const sync = opening("Sync with the base branch…", askToSync);
  const changeModel = opening("Change the model…", (agent) => askToChangeModel(agent, store.agents));
  const rename = opening("Rename…", askToRename);
  const archive = opening("Archive", (agent) => setArchived(agent, true));
  const unarchive = opening("Unarchive", (agent) => setArchived(agent, false));
  const items = [rename, changeModel, takeHome, sync, endProcesses, archive, unarchive, retire, erase];
  const menu = h("div", { id: "menu", popover: true }, ...items);
  const more = h(
    "button",
    { class: "bare", popovertarget: "menu", title: "More" },
    icon("more"),
    h("span", {}, "More"),
  );
  const back = h("a", { class: "back button bare", href: "#/" }, icon("back"), h("span", {}, "Agents"));
  const actions = h("div", { class: "actions" }, ...tabs, more, menu);
  /** @type {HTMLButtonElement | undefined} */
  let pullRequest;

  /** @param {Agent} agent */
  const show = (agent) => {
    const { promptTokens, completionTokens, totalTokens } = agent.usage;
    const detail = `${count(promptTokens, "token")} in, ${count(completionTokens, "token")} out`;
    const usage = totalTokens > 0 && h("span", { title: detail }, `${compact.format(totalTokens)} tokens`);
    const named = [agent.repository, agent.model].map((text) => text && h("span", { class: "clipped" }, text));
    title.textContent = title.title = agent.title;
    const result = checkResult(agent);
    const check = result && h("span", { class: result, title: agent.check?.command }, `Check ${result}`);
    const spent = usageSummary(agent);
    const archived = agent.archived && h("span", { class: "tag" }, "archived");
    fill(facts, badge(agent), archived, check, ...named, usage, spent && h("span", { class: "usage" }, spent));
    shown = agent;
    sync.hidden = !agent.repository || agent.retired || isActive(agent);
    changeModel.hidden = !agent.model || agent.retired || isActive(agent);
    archive.hidden = !!agent.archived || isActive(agent);
    unarchive.hidden = !agent.archived;
    retire.hidden = agent.retired;
    endProcesses.hidden = agent.retired || isActive(agent);
    if (!pullRequest && /^[\w.-]+\/[\w.-]+$/.test(agent.repository ?? "")) {
      more.before((pullRequest = pullRequestButton(() => shown ?? agent, signal)));
    }
  };
  return { element: h("header", { class: "top" }, back, h("div", { class: "name" }, title, facts), actions), show };
}
