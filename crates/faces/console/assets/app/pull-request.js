// Opening the agent's pull request, and finding it again.

import { ask, field } from "../ui/dialog.js";
import { button, fill, h, icon, remember, setValue, toast } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { call } from "../server/api.js";

/** @param {PullRequest} pull */
function link({ url, number, title, state, branch, base }) {
  const href = /^https?:\/\//.test(url) && url;
  const anchor = h("a", { href, target: "_blank", rel: "noreferrer" }, `#${number} ${title}`);
  return h("p", {}, anchor, h("br"), h("small", {}, `${state} · ${branch} into ${base}`));
}

/** @param {Pushed | undefined} pushed */
function describe(pushed) {
  const merged = pushed?.mergedCommits ? `Took in ${count(pushed.mergedCommits, "commit")} that others had pushed. ` : "";
  if (!pushed?.commits && !pushed?.forced) return `${merged}Nothing to push: the branch has all of the work.`;
  return `${merged}Pushed ${count(pushed.commits, "commit")}${pushed.forced ? ", in place of the agent's earlier ones" : ""}.`;
}

/** @param {Agent} agent */
export function pullRequestButton(agent) {
  const path = `api/agents/${agent.id}/pull-request`;
  /** @type {PullRequest | undefined} */
  let pull;
  /** @param {{pullRequest: PullRequest}} answer */
  const learn = ({ pullRequest }) => {
    pull = pullRequest;
    fill(element, icon("pull"), h("span", {}, `Pull request #${pull.number}`));
  };
  /** @param {object} body */
  const push = async (body) => {
    const answer = await call("POST", path, { body });
    learn(answer);
    toast(describe(answer.pushed));
  };
  // Errors are ignored: usually there is no pull request yet, and opening one reports any trouble with GitHub.
  const look = () => call("GET", path).then(learn, () => {});

  /** @param {PullRequest} open */
  const update = (open) => {
    const action = () => push({});
    return ask({ title: "Pull request", verb: "Push new changes", action }, link(open));
  };

  const create = async () => {
    const title = h("input", { required: true, value: agent.title });
    const text = h("textarea", { rows: 5 });
    const draft = h("input", { type: "checkbox" });
    remember(`pull-request:${agent.id}`, text);
    const action = async () => {
      await push({ title: title.value, body: text.value.trim() || undefined, draft: draft.checked });
      setValue(text, "");
    };
    await ask(
      { title: "Open a pull request", verb: "Open pull request", action },
      h("p", {}, `This commits the agent's changes, and pushes its branch to ${agent.repository}.`),
      pull && link(pull),
      field("Title", title),
      field("Description", text),
      h("label", {}, draft, " As a draft"),
    );
  };

  const show = async () => {
    await look();
    if (pull?.state !== "open") await create();
    if (pull?.state === "open") await update(pull);
  };
  const element = button("Pull request", show, { icon: "pull" });
  look();
  return element;
}
