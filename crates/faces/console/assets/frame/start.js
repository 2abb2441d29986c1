// The form that starts an agent.

import { field, form } from "../page/dialog.js";
import { button, h, icon, remember, sends, type } from "../page/dom.js";
import { tooLong } from "../page/words.js";
import { call, newKey } from "../server/api.js";

const AGENTS = {
  coder: "Built-in",
  codex: "Codex",
  claude: "Claude Code",
  opencode: "opencode",
  program: "The image's own program",
};

const LESSONS = [
  ["It works in a sandbox", "Each agent has a container and a branch of its own, and goes on when you close this tab."],
  ["Talk while it works", "Steer the turn that is running, or queue a message for when that is done."],
  ["Take the changes", "Read the diff as it grows, then open a pull request or download the patch."],
];

const TRIAL =
  "uname -sr\necho 'Hello from the sandbox' > hello.txt\nfor i in 1 2 3 4 5; do echo step $i; sleep 1; done";

/** An input with choices that need not be taken.
 * @param {string} name @param {string} placeholder @param {(string | undefined)[]} choices */
function suggesting(name, placeholder, choices) {
  const input = h("input", { list: `${name}-choices`, placeholder, spellcheck: "false", autocapitalize: "none" });
  const options = [...new Set(choices)].map((value) => value && h("option", { value }));
  remember(`start:${name}`, input);
  return { input, choices: h("datalist", { id: `${name}-choices` }, ...options) };
}

/** @param {import("./list.js").List} list */
export function startPage(list) {
  const task = h("textarea", { required: true, rows: 4, placeholder: "Make the failing test pass" });
  const repository = suggesting(
    "repository",
    "owner/name, a URL, or none",
    list.agents.map((it) => it.repository),
  );
  const model = suggesting("model", "The server's default", [...list.agents.map((it) => it.model), "shell"]);
  const image = suggesting("image", "host", ["host"]);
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

  // The same wish keeps its key, so trying again after a lost answer starts no second agent.
  let tried = { wish: "", idempotencyKey: "" };
  /** @param {object} body */
  const start = async (body) => {
    if (tried.wish !== JSON.stringify(body)) tried = { wish: JSON.stringify(body), idempotencyKey: newKey() };
    const { agent } = await call("POST", "api/agents", { body: { ...body, idempotencyKey: tried.idempotencyKey } });
    list.tell(agent.id, agent);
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
    type(task, "");
  };

  const excess = h("p", { class: "fault", role: "alert" });
  const go = h("button", { class: "primary" }, "Start agent");
  const fields = [field("Repository", repository.input), field("Model", model.input), field("Image", image.input)];
  const grid = h("div", { class: "grid" }, ...fields, field("Agent", agent));
  const trial = button(
    "No model key? Try one with shell commands",
    () => start({ task: TRIAL, title: "A first look", model: "shell" }),
    { look: "quiet" },
  );
  const element = form(
    submit,
    [field("Task", task), excess, grid, repository.choices, model.choices, image.choices],
    [trial, go],
  );

  const check = () => {
    excess.textContent = tooLong(task.value);
    go.disabled = !!excess.textContent;
    model.input.disabled = agent.value === "program";
  };
  check();
  element.addEventListener("input", check);
  task.addEventListener("keydown", (event) => {
    if (!sends(event)) return;
    event.preventDefault();
    go.click();
  });

  const lessons = LESSONS.map(([title, text]) => h("li", {}, h("strong", {}, title), text));
  return h(
    "main",
    { class: "centred" },
    h(
      "div",
      { class: "start" },
      h("a", { class: "back button quiet", href: "#/" }, icon("back"), "Agents"),
      h("h1", {}, "What should an agent do?"),
      h("div", { class: "card" }, element),
      h("ol", { class: "lessons" }, ...lessons),
    ),
  );
}
