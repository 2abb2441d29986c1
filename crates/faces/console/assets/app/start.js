// The form that starts an agent.

import { field, form } from "../ui/dialog.js";
import { button, h, icon, isSendKey, remember, setValue } from "../ui/dom.js";
import { lengthError } from "../ui/format.js";
import { call } from "../server/api.js";
import { newKey } from "../server/http.js";

const AGENTS = {
  coder: "Built-in",
  codex: "Codex",
  claude: "Claude Code",
  opencode: "opencode",
  program: "The image's own program",
};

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

/** @param {import("./list.js").List} list */
export function startPage(list) {
  const task = h("textarea", { required: true, rows: 4, placeholder: "Make the failing test pass" });
  const repository = inputWithChoices(
    "repository",
    "owner/name, a URL, or none",
    list.agents.map((it) => it.repository),
  );
  const model = inputWithChoices("model", "The server's default", [...list.agents.map((it) => it.model), "shell"]);
  const image = inputWithChoices("image", "host", ["host"]);
  const agent = h("select", {}, ...Object.entries(AGENTS).map(([value, name]) => h("option", { value }, name)));
  remember("start:task", task);
  remember("start:agent", agent);

  /** @type {Promise<{name: string, digest: string}[]>} */
  const images = call("GET", "api/images").then(
    (answer) => answer.images,
    () => [],
  );
  images.then((all) => image.choices.append(...all.map(({ name }) => h("option", { value: name }))));

  const chosenImage = async () => {
    const name = image.input.value.trim();
    if (!name || name.toLowerCase() === "host") return undefined;
    const known = (await images).find((it) => it.name === name);
    return known ? { server: { name, digest: known.digest } } : { registry: { reference: name } };
  };

  // The same request keeps its idempotency key, so a retry after a lost response starts no second agent.
  let tried = { json: "", idempotencyKey: "" };
  /** @param {object} body */
  const start = async (body) => {
    if (tried.json !== JSON.stringify(body)) tried = { json: JSON.stringify(body), idempotencyKey: newKey() };
    const { agent } = await call("POST", "api/agents", { body: { ...body, idempotencyKey: tried.idempotencyKey } });
    list.update(agent.id, agent);
    location.hash = `#/agents/${agent.id}`;
  };

  const submit = async () => {
    const preset = { harness: "acp", agent: { preset: agent.value } };
    await start({
      task: task.value,
      repository: repository.input.value.trim() || undefined,
      model: (!model.input.disabled && model.input.value.trim()) || undefined,
      image: await chosenImage(),
      ...(agent.value === "coder" ? {} : agent.value === "program" ? { harness: "program" } : preset),
    });
    setValue(task, "");
  };

  const excess = h("p", { class: "error-text", role: "alert" });
  const go = h("button", { class: "primary" }, "Start agent");
  const fields = [field("Repository", repository.input), field("Model", model.input), field("Image", image.input)];
  const grid = h("div", { class: "grid" }, ...fields, field("Agent", agent));
  const demo = button(
    "No model key? Try one with shell commands",
    () => start({ task: DEMO_TASK, title: "A first look", model: "shell" }),
    { look: "quiet" },
  );
  const element = form(
    submit,
    [field("Task", task), excess, grid, repository.choices, model.choices, image.choices],
    [demo, go],
  );

  const check = () => {
    excess.textContent = lengthError(task.value);
    go.disabled = !!excess.textContent;
    model.input.disabled = agent.value === "program";
  };
  check();
  element.addEventListener("input", check);
  task.addEventListener("keydown", (event) => {
    if (!isSendKey(event)) return;
    event.preventDefault();
    go.click();
  });

  const tips = TIPS.map(([title, text]) => h("li", {}, h("strong", {}, title), text));
  return h(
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
}
