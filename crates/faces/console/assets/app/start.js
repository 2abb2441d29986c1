// The form that starts an agent.

import { openDraft } from "../chat/draft.js";
import { field, form } from "../ui/dialog.js";
import { button, describeError, fill, h, icon, isSendKey, remember, toast } from "../ui/dom.js";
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

/** What the last start was given, until the form has seen how it went. */
const LAST_START_KEY = "start:last";

const TIPS = [
  ["It works in a sandbox", "Each agent has a container and a branch of its own, and goes on when you close this tab."],
  ["Talk while it works", "Steer the turn that is running, or queue a message for when that is done."],
  ["Take the changes", "Read the diff as it grows, then open a pull request or download the patch."],
];

const DEMO_TASK =
  "uname -sr\necho 'Hello from the sandbox' > hello.txt\nfor i in 1 2 3 4 5; do echo step $i; sleep 1; done";

/** A free-text input with suggestions. @param {string} name @param {string} placeholder @param {string[]} first */
function inputWithChoices(name, placeholder, first = []) {
  const input = h("input", { list: `${name}-choices`, placeholder, spellcheck: "false", autocapitalize: "none" });
  const choices = h("datalist", { id: `${name}-choices` });
  const known = new Set();
  /** @param {(string | undefined)[]} values */
  const suggest = (values) => {
    for (const value of values) if (value && !known.has(value) && known.add(value)) choices.append(h("option", { value }));
  };
  suggest(first);
  remember(`start:${name}`, input);
  return { input, choices, suggest };
}

/** `public`, `none`, or hosts between commas or spaces. @param {string} text */
function networkOf(text) {
  const words = text.toLowerCase().split(/[\s,]+/).filter(Boolean);
  if (!words.length) return undefined;
  return words.length === 1 && ["public", "none"].includes(words[0]) ? words[0] : words;
}

/** A start is accepted before its clone and set-up have run. If they fail, the form gets its task back.
 * @param {import("../server/agents.js").AgentStore} store @param {(content: Content, agent: Agent) => void} restore */
function restoreFailedStart(store, restore) {
  const last = JSON.parse(localStorage.getItem(LAST_START_KEY) ?? "null");
  const agent = store.get(last?.id);
  if (!agent || agent.status === "starting") return;
  localStorage.removeItem(LAST_START_KEY);
  if (agent.status === "failed" && !agent.steps) restore(last.content, agent);
}

/** How many attempts to run, and the models of those after the first. */
function attemptFields() {
  const number = h("input", { type: "number", min: 1, max: ATTEMPTS_MAX, placeholder: "1" });
  const models = Array.from({ length: ATTEMPTS_MAX - 1 }, () =>
    h("input", { list: "model-choices", placeholder: "As the first", spellcheck: "false", autocapitalize: "none" }),
  );
  remember("start:attempts", number);
  models.forEach((input, place) => remember(`start:model:${place + 2}`, input));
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

/** The fields that most starts leave alone. They begin unfolded if any is set, so no remembered value acts unseen.
 * @param {HTMLElement[]} fields */
function foldedSettings(...fields) {
  const grid = h("div", { class: "grid" }, ...fields);
  const open =
    [...grid.querySelectorAll("input")].some(({ value }) => value) ||
    [...grid.querySelectorAll("select")].some(({ selectedIndex }) => selectedIndex > 0);
  const summary = h("summary", {}, "More settings", h("small", {}, "set-up, check, attempts, network, budget…"));
  const element = h("details", { class: "settings", open }, summary, grid);
  // The browser can point at a wrong value only if it is in sight.
  element.addEventListener("invalid", () => (element.open = true), { capture: true });
  return element;
}

/** @param {import("../server/agents.js").AgentStore} store @param {AbortSignal} signal */
export function startPage(store, signal) {
  const task = h("textarea", { required: true, rows: 4, placeholder: "Make the failing test pass" });
  const repository = inputWithChoices("repository", "owner/name, a URL, or none");
  const ref = inputWithChoices("ref", "The default branch");
  const model = inputWithChoices("model", "The server's default", ["shell"]);
  const network = inputWithChoices("network", "public, none, or a list of hosts", ["public", "none"]);
  const setup = inputWithChoices("setup", "A command to run first, or none");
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
  remember("start:project-file", projectFile);

  /** @returns {Promise<{name: string, digest: string}[]>} */
  const images = async () => (await call("GET", "api/images")).images;
  // Only suggestions depend on this. A start that names an image reads them again, and reports a failure.
  images().then(
    (all) => image.suggest(all.map(({ name }) => name)),
    () => {},
  );

  /** @param {string} name */
  const chosenImage = async (name) => {
    if (!name) return undefined;
    if (name.toLowerCase() === "host") return { server: { name: "host", digest: "" } };
    const known = (await images()).find((it) => it.name === name);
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
    store.update(agent.id, agent);
    if (!signal.aborted) location.hash = `#/agents/${agent.id}${agent.attempt ? "/attempts" : ""}`;
    else toast(`Started “${agent.title}”.`);
    return agent;
  };

  const submit = async () => {
    const firstModel = model.input.disabled ? "" : model.input.value.trim();
    const models = attempts.models(firstModel);
    const settings = {
      repository: repository.input.value.trim() || undefined,
      ref: (!ref.input.disabled && ref.input.value.trim()) || undefined,
      setup: setup.input.value.trim() || undefined,
      network: networkOf(network.input.value),
      model: (!models && firstModel) || undefined,
      attempts: models,
      check: checkCommand.value.trim() || undefined,
      ...chosenAgent(),
      fresh: projectFile.value === "fresh" || undefined,
      projectFile: projectFile.value === "unused" ? false : undefined,
    };
    const imageName = image.input.value.trim();
    await draft.submit(firstModel, async (content) => {
      const message = { task: content.text, attachments: idsOf(content.attachments) };
      const { id } = await start({ ...message, image: await chosenImage(imageName), ...settings });
      localStorage.setItem(LAST_START_KEY, JSON.stringify({ id, content }));
    });
  };

  const advice = h("small", { role: "status" });
  const go = h("button", { class: "primary" }, "Start agent");
  const grid = h(
    "div",
    { class: "grid" },
    field("Repository", repository.input),
    field("Branch, tag or commit", ref.input),
    field("Model", model.input),
    field("Effort", effort),
  );
  const more = foldedSettings(
    field("Set-up", setup.input),
    field("Check", checkCommand),
    field("Agent", agent),
    field("Image", image.input),
    field("Network", network.input),
    field("Most that a turn may cost, in US dollars", maxCost),
    field("Attempts", attempts.number),
    field(".towline.toml", projectFile),
  );
  const lastFailure = h("p", { class: "error-text last-failure", role: "status" });
  const demo = button(
    "No model key? Try one with shell commands",
    () => start({ task: DEMO_TASK, title: "A first look", model: "shell" }),
    { look: "quiet" },
  );
  const files = h("div", { class: "files" }, draft.others, draft.element, h("div", {}, draft.attachButton, advice));
  const suggestions = [repository, model, image, network].map(({ choices }) => choices);
  const element = form(
    submit,
    [lastFailure, field("Task", task), files, grid, more, attempts.element, ...suggestions],
    [demo, go],
  );

  const validate = () => {
    model.input.disabled = effort.disabled = maxCost.disabled = agent.value === "program";
    ref.input.disabled = !repository.input.value.trim();
    const { error, note } = draft.advice(model.input.disabled ? undefined : model.input.value);
    advice.textContent = error ?? note ?? "";
    advice.className = error ? "error-text" : "";
    go.disabled = !!error;
    task.readOnly = draft.isBusy;
    attempts.draw(!model.input.disabled);
  };
  const onAgents = () => {
    repository.suggest(store.agents.map((it) => it.repository));
    model.suggest(store.agents.map((it) => it.model));
    // Another task that is being written is not disturbed.
    if (task.value.trim() || draft.hasFiles) return;
    restoreFailedStart(store, (content, { failure }) => {
      draft.restore(content);
      lastFailure.textContent = `The last start failed, so here is its task again. ${describeError(failure?.message ?? "")}`;
    });
  };
  store.addEventListener("change", onAgents, { signal });
  onAgents();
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
