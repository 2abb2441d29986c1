// The form that starts an agent.

import { openDraft } from "../chat/draft.js";
import { field, form } from "../ui/dialog.js";
import { button, fill, h, icon, isSendKey, remember, toast } from "../ui/dom.js";
import { call, createAgent } from "../server/api.js";
import { idsOf } from "../server/attachments.js";
import { effortSelect } from "./model.js";

const AGENTS = {
  coder: "Built-in",
  codex: "Codex",
  claude: "Claude Code",
  opencode: "opencode",
  program: "The image's own program",
};

const PROJECT_FILE = { used: "Follow it", fresh: "Follow it, and prepare again", unused: "Ignore it" };

/** The server's limit. */
const ATTEMPTS_MAX = 16;

const TIPS = [
  ["It works in a sandbox", "Each agent has a container and a branch of its own, and goes on when you close this tab."],
  ["Talk while it works", "Steer the turn that is running, or queue a message for when that is done."],
  ["Take the changes", "Read the diff as it grows, then open a pull request or download the patch."],
];

const DEMO_TASK =
  "uname -sr\necho 'Hello from the sandbox' > hello.txt\nfor i in 1 2 3 4 5; do echo step $i; sleep 1; done";

/** A free-text input with suggestions.
 * @param {string} name @param {string} placeholder @param {(string | undefined)[]} choices */
function inputWithChoices(name, placeholder, choices) {
  const input = h("input", { list: `${name}-choices`, placeholder, spellcheck: "false", autocapitalize: "none" });
  const options = [...new Set(choices)].map((value) => value && h("option", { value }));
  remember(`start:${name}`, input);
  return { input, choices: h("datalist", { id: `${name}-choices` }, ...options) };
}

/** How many attempts to run, and the models of those after the first. */
function attemptFields() {
  const number = h("input", { type: "number", min: 1, max: ATTEMPTS_MAX, placeholder: "1" });
  const models = Array.from({ length: ATTEMPTS_MAX - 1 }, () =>
    h("input", { list: "model-choices", placeholder: "As the first", spellcheck: "false", autocapitalize: "none" }),
  );
  const fields = models.map((input, place) => field(`Model of attempt ${place + 2}`, input));
  const element = h("div", { class: "grid" });
  const extra = () => (number.validity.valid && number.value ? number.valueAsNumber - 1 : 0);
  return {
    number,
    element,
    /** @param {boolean} takesModel */
    draw: (takesModel) => fill(element, ...fields.slice(0, takesModel ? extra() : 0)),
    /** A model for each attempt, or `undefined` if there is only one. @param {string} first */
    models(first) {
      const others = models.slice(0, extra()).map((input) => (input.isConnected && input.value.trim()) || first);
      return others.length ? [first, ...others] : undefined;
    },
  };
}

/** @param {import("./list.js").List} list */
export function startPage(list) {
  const task = h("textarea", { required: true, rows: 4, placeholder: "Make the failing test pass" });
  const repository = inputWithChoices(
    "repository",
    "owner/name, a URL, or none",
    list.agents.map((it) => it.repository),
  );
  const model = inputWithChoices("model", "The server's default", [...list.agents.map((it) => it.model), "shell"]);
  const image = inputWithChoices("image", "As the project says, or host", ["host"]);
  const agent = h("select", {}, ...Object.entries(AGENTS).map(([value, name]) => h("option", { value }, name)));
  const checkCommand = h("input", {
    placeholder: "A command that must pass, or none",
    spellcheck: "false",
    autocapitalize: "none",
  });
  const attempts = attemptFields();
  const projectFile = h(
    "select",
    {},
    ...Object.entries(PROJECT_FILE).map(([value, name]) => h("option", { value }, name)),
  );
  const effort = effortSelect("The default");
  const maxCost = h("input", { type: "number", min: 0.01, step: "any", placeholder: "No limit" });
  const draft = openDraft("start:task", task, () => validate());
  remember("start:check", checkCommand);
  remember("start:effort", effort);
  remember("start:max-cost", maxCost);
  remember("start:agent", agent);

  /** @type {Promise<{name: string, digest: string}[]>} */
  const images = call("GET", "api/images").then(
    (answer) => answer.images,
    () => [],
  );
  images.then((all) => image.choices.append(...all.map(({ name }) => h("option", { value: name }))));

  const chosenImage = async () => {
    const name = image.input.value.trim();
    if (!name) return undefined;
    if (name.toLowerCase() === "host") return { server: { name: "host", digest: "" } };
    const known = (await images).find((it) => it.name === name);
    return known ? { server: { name, digest: known.digest } } : { registry: { reference: name } };
  };

  const chosenAgent = () => {
    if (agent.value === "program") return { harness: "program" };
    const limits = { effort: effort.value || undefined, max_cost: maxCost.valueAsNumber || undefined };
    if (agent.value !== "coder") return { harness: "acp", agent: { preset: agent.value, ...limits } };
    return limits.effort || limits.max_cost ? { agent: limits } : {};
  };

  /** @param {object} body */
  const start = async (body) => {
    const agent = await createAgent("api/agents", body);
    list.update(agent.id, agent);
    if (element.isConnected) location.hash = `#/agents/${agent.id}${agent.attempt ? "/attempts" : ""}`;
    else toast(`Started “${agent.title}”.`);
  };

  const submit = async () => {
    const firstModel = model.input.disabled ? "" : model.input.value.trim();
    const models = attempts.models(firstModel);
    const settings = {
      repository: repository.input.value.trim() || undefined,
      model: (!models && firstModel) || undefined,
      attempts: models,
      check: checkCommand.value.trim() || undefined,
      ...chosenAgent(),
      fresh: projectFile.value === "fresh" || undefined,
      projectFile: projectFile.value === "unused" ? false : undefined,
    };
    const image = chosenImage();
    await draft.submit(firstModel, async ({ text, attachments }) =>
      start({ task: text, attachments: idsOf(attachments), image: await image, ...settings }),
    );
  };

  const advice = h("small", { role: "status" });
  const go = h("button", { class: "primary" }, "Start agent");
  const fields = [field("Repository", repository.input), field("Model", model.input), field("Image", image.input)];
  const grid = h(
    "div",
    { class: "grid" },
    ...fields,
    field("Agent", agent),
    field("Effort", effort),
    field("Most that a turn may cost, in US dollars", maxCost),
    field("Check", checkCommand),
    field("Attempts", attempts.number),
    field(".towline.toml", projectFile),
  );
  const demo = button(
    "No model key? Try one with shell commands",
    () => start({ task: DEMO_TASK, title: "A first look", model: "shell" }),
    { look: "quiet" },
  );
  const files = h("div", { class: "files" }, draft.element, h("div", {}, draft.attachButton, advice));
  const element = form(
    submit,
    [field("Task", task), files, grid, attempts.element, repository.choices, model.choices, image.choices],
    [demo, go],
  );

  const validate = () => {
    model.input.disabled = effort.disabled = maxCost.disabled = agent.value === "program";
    const { error, note } = draft.advice(model.input.disabled ? undefined : model.input.value);
    advice.textContent = error ?? note ?? "";
    advice.className = error ? "error-text" : "";
    go.disabled = !!error;
    task.readOnly = draft.isBusy;
    attempts.draw(!model.input.disabled);
  };
  validate();
  element.addEventListener("input", validate);
  task.addEventListener("keydown", (event) => {
    if (!isSendKey(event)) return;
    event.preventDefault();
    go.click();
  });

  const tips = TIPS.map(([title, text]) => h("li", {}, h("strong", {}, title), text));
  const page = h(
    "main",
    { class: "centred" },
    h(
      "div",
      { class: "start" },
      h("a", { class: "back button quiet", href: "#/" }, icon("back"), "Agents"),
      h("h1", {}, "What should an agent do?"),
      h("div", { class: "card" }, element),
      h("ol", { class: "tips" }, ...tips),
    ),
  );
  draft.acceptDrops(page);
  return page;
}
