// Opening the agent's pull request, and finding it again.

import { ask, field } from "../ui/dialog.js";
import { button, describeError, fill, h, icon, remember, toast } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { call } from "../server/api.js";

/** @param {PullRequest} pull */
function link({ url, number, title, state, draft, branch, base }) {
  const href = /^https?:\/\//.test(url) && url;
  const anchor = h("a", { href, target: "_blank", rel: "noreferrer" }, `#${number} ${title}`);
  return h("p", {}, anchor, h("br"), h("small", {}, `${draft && state === "open" ? "draft" : state} · ${branch} into ${base}`));
}

/** @param {Pushed | undefined} pushed */
function describe(pushed) {
  const merged = pushed?.mergedCommits ? `Took in ${count(pushed.mergedCommits, "commit")} that others had pushed. ` : "";
  if (!pushed?.commits && !pushed?.forced) return `${merged}Nothing to push: the branch has all of the work.`;
  return `${merged}Pushed ${count(pushed.commits, "commit")}${pushed.forced ? ", in place of the agent's earlier ones" : ""}.`;
}

/** @param {() => Agent} current gives the agent as it is now @param {AbortSignal} signal aborts when its page is left */
export function pullRequestButton(current, signal) {
  const { id, repository } = current();
  const path = `api/agents/${id}/pull-request`;
  /** @type {PullRequest | undefined} */
  let pull;
  /** @param {{pullRequest: PullRequest}} answer */
  const learn = ({ pullRequest }) => {
    pull = pullRequest;
    fill(element, icon("pull"), h("span", {}, `Pull request #${pull.number}`));
  };
  /** Resolves with a warning, if it cannot be told whether there is one. */
  const look = () =>
    call("GET", path, { signal }).then(learn, (error) =>
      error.slug === "not-found" ? undefined : h("p", { class: "error-text" }, describeError(error)),
    );

  /** Its dialog may be closed and its page left by the time that it ends, so the outcome names the pull request.
   * @param {object} body */
  const push = async (body) => {
    const before = pull?.number;
    const answer = await call("POST", path, { body }).catch((error) => {
      // It may have been opened, with only the answer lost.
      look();
      throw new Error(`the pull request of “${current().title}” failed: ${error.message}`);
    });
    learn(answer);
    const { number } = answer.pullRequest;
    toast(`${number === before ? "Pull request" : "Opened pull request"} #${number}. ${describe(answer.pushed)}`);
  };

  /** @param {PullRequest} open @param {Child} warning */
  const update = (open, warning) =>
    ask({ title: "Pull request", verb: "Push new changes", action: () => push({}), signal }, link(open), warning);

  /** @param {Child} warning */
  const create = (warning) => {
    const title = h("input", { required: true, value: current().title });
    const text = h("textarea", { rows: 5 });
    const draft = h("input", { type: "checkbox" });
    const keys = { title: `pull-request:${id}:title`, text: `pull-request:${id}`, draft: `pull-request-draft:${id}` };
    remember(keys.title, title);
    remember(keys.text, text);
    draft.checked = !!localStorage.getItem(keys.draft);
    draft.addEventListener("change", () => localStorage.setItem(keys.draft, draft.checked ? "yes" : ""));
    const action = async () => {
      await push({ title: title.value, body: text.value.trim() || undefined, draft: draft.checked });
      for (const key of Object.values(keys)) localStorage.removeItem(key);
    };
    return ask(
      { title: "Open a pull request", verb: "Open pull request", action, signal },
      h("p", {}, `This commits the agent's changes, and pushes its branch to ${repository}.`),
      warning,
      pull && link(pull),
      field("Title", title),
      field("Description", text),
      h("label", {}, draft, " As a draft"),
    );
  };

  const show = async () => {
    const warning = (await look()) ?? undefined;
    if (pull?.state === "open") await update(pull, warning);
    else if ((await create(warning)) && pull) await update(pull, undefined);
  };
  const element = button("Pull request", show, { icon: "pull" });
  look();
  return element;
}
