// The choice of an effort, and the dialog that changes an agent's model between turns.

import { ask, field } from "../ui/dialog.js";
import { h, toast } from "../ui/dom.js";
import { call } from "../server/api.js";

const EFFORTS = { none: "None", low: "Low", medium: "Medium", high: "High", max: "The most" };

/** @param {string} unset what it means to choose none of them */
export function effortSelect(unset) {
  const options = Object.entries({ "": unset, ...EFFORTS }).map(([value, name]) => h("option", { value }, name));
  return h("select", {}, ...options);
}

/** @param {Agent} agent @param {Agent[]} others whose models are suggested */
export function askToChangeModel(agent, others) {
  const model = h("input", { list: "models", placeholder: agent.model, spellcheck: "false", autocapitalize: "none" });
  const known = [...new Set(others.map((other) => other.model))].map((value) => value && h("option", { value }));
  const effort = effortSelect("As it is");
  const action = async () => {
    const change = { model: model.value.trim() || undefined, effort: effort.value || undefined };
    if (!change.model && !change.effort) throw new Error("name a model, or choose an effort");
    const { agent: changed } = await call("PATCH", `api/agents/${agent.id}`, { body: change });
    toast(`“${agent.title}” goes on with ${changed.model}${change.effort ? `, at the effort ${change.effort}` : ""}.`);
  };
  return ask(
    { title: "Change the model", verb: "Change", action },
    h("p", {}, "It holds from the next turn. The conversation and the files stay."),
    field("Model", model),
    field("Effort", effort),
    h("datalist", { id: "models" }, ...known),
  );
}
