// The open agent's title, status and actions.

import { ask } from "../ui/dialog.js";
import { button, fill, h, icon } from "../ui/dom.js";
import { checkResult, count, isActive } from "../ui/format.js";
import { usageSummary } from "../ui/usage.js";
import { call } from "../server/api.js";
import { pullRequestButton } from "./pull-request.js";
import { badge } from "./list.js";
import { askToChangeModel } from "./model.js";
import { askToSync, showCommands } from "./take-home.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {string} id @param {HTMLElement[]} tabs @param {import("./list.js").List} list
 * @param {() => void} onErased */
export function header(id, tabs, list, onErased) {
  const path = `api/agents/${id}`;
  const title = h("h1", { class: "clipped" });
  const facts = h("small", { class: "facts" });
  /** @param {string} verb @param {() => unknown} action @param {Child[]} consequences */
  const confirm = (verb, action, ...consequences) => {
    menu.hidePopover();
    return ask({ title: `${verb} this agent?`, verb, danger: true, action }, ...consequences);
  };
  const retire = button("Retire…", () => {
    const consequence = h("p", {}, "It stops for good. Its transcript and its changes can still be read.");
    return confirm("Retire", () => call("POST", `${path}/retire`), consequence);
  });
  const erase = button("Erase…", () => {
    const warning = h("p", { role: "alert" }, "Looking for work that was not applied or pushed…");
    const consequence = h("p", {}, "Its transcript and its files are removed. This cannot be undone.");
    const closed = confirm("Erase", () => call("DELETE", path).then(onErased), warning, consequence);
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
  const endProcesses = button("End its processes", () => {
    menu.hidePopover();
    return call("POST", `${path}/stop`);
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
  const changeModel = opening("Change the model…", (agent) => askToChangeModel(agent, list.agents));
  const menu = h("div", { id: "menu", popover: true }, changeModel, takeHome, sync, endProcesses, retire, erase);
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
    fill(facts, badge(agent), check, ...named, usage, spent && h("span", { class: "usage" }, spent));
    shown = agent;
    sync.hidden = !agent.repository || agent.retired || isActive(agent);
    changeModel.hidden = !agent.model || agent.retired || isActive(agent);
    retire.hidden = agent.retired;
    endProcesses.hidden = agent.retired || isActive(agent);
    if (!pullRequest && /^[\w.-]+\/[\w.-]+$/.test(agent.repository ?? "")) {
      more.before((pullRequest = pullRequestButton(agent)));
    }
  };
  return { element: h("header", { class: "top" }, back, h("div", { class: "name" }, title, facts), actions), show };
}
