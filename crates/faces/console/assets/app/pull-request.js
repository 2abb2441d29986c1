// Opening the agent's pull request, and finding it again.

import { ask, field } from "../ui/dialog.js";
import { button, fill, h, icon } from "../ui/dom.js";
import { call } from "../server/api.js";

/** @param {PullRequest} pull */
function link({ url, number, title, state, branch, base }) {
  const href = /^https?:\/\//.test(url) && url;
  const anchor = h("a", { href, target: "_blank", rel: "noreferrer" }, `#${number} ${title}`);
  return h("p", {}, anchor, h("br"), h("small", {}, `${state} · ${branch} into ${base}`));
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
  // Errors are ignored: usually there is no pull request yet, and opening one reports any trouble with GitHub.
  const look = () => call("GET", path).then(learn, () => {});

  /** @param {PullRequest} open */
  const update = (open) => {
    const action = () => call("POST", path, { body: {} }).then(learn);
    return ask({ title: "Pull request", verb: "Push new changes", action }, link(open));
  };

  const create = async () => {
    const title = h("input", { required: true, value: agent.title });
    const text = h("textarea", { rows: 5 });
    const draft = h("input", { type: "checkbox" });
    const action = () => {
      const body = { title: title.value, body: text.value.trim() || undefined, draft: draft.checked };
      return call("POST", path, { body }).then(learn);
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
