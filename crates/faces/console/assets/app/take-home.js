// The ways in which an agent's work reaches a repository, and in which newer commits reach the agent.

import { call } from "../server/api.js";
import { ask } from "../ui/dialog.js";
import { h, toast } from "../ui/dom.js";
import { count, escapeName } from "../ui/format.js";

/** A page cannot reach the user's working tree, so this gives the commands that do. @param {Agent} agent */
export function showCommands({ id, repository }) {
  const purposes = {
    apply: "Merge the changes into your working tree:",
    fetch: "Or get them as a branch, with the agent's commits:",
    ...(repository ? {} : { sync: "Give the agent your tree as it is now:" }),
  };
  const commands = Object.entries(purposes).map(([command, purpose]) =>
    h("p", {}, purpose, h("br"), h("code", {}, `towline ${command} ${id.slice(0, 8)}`)),
  );
  const where = h("p", {}, "Run these in your own copy of the repository.");
  return ask({ title: "Take the work home", verb: "Done", action: () => {} }, where, ...commands);
}

/** @param {Agent} agent one that was started on a repository */
export function askToSync({ id, repository }) {
  const action = async () => {
    /** @type {{checkpoint?: number, changedFiles: number, conflicts: string[]}} */
    const { checkpoint, changedFiles, conflicts } = await call("POST", `api/agents/${id}/sync`);
    const names = conflicts.slice(0, 5).map(escapeName).join(", ") + (conflicts.length > 5 ? ", …" : "");
    const asked = conflicts.length ? ` The agent is resolving ${count(conflicts.length, "conflict")}: ${names}` : "";
    const done = `Synced ${count(changedFiles, "changed file")}.${asked}`;
    toast(checkpoint === undefined ? "The agent has all of it already." : done);
  };
  const what = `This merges the newer commits of ${repository} into the agent's work, and ends its processes.`;
  return ask({ title: "Sync with the base branch", verb: "Sync", action }, h("p", {}, `${what} Conflicts go to the model.`));
}
