// The account's agents, with their status.

import { ask, field } from "../ui/dialog.js";
import { button, fill, h, icon, toast } from "../ui/dom.js";
import { age, state } from "../ui/format.js";
import { usageSummary } from "../ui/usage.js";
import { call, pause } from "../server/api.js";
import { showDisk } from "./disk.js";
import { Orphans } from "./orphans.js";
import { brand, signOut } from "./sign-in.js";

/** The API has no stream for the list. The open agent's own status does not wait for this. */
const POLL_MILLISECONDS = 2000;
const PAGE_AGENTS = 100;

/** @param {Agent} agent */
export function badge(agent) {
  return h("span", { class: `badge ${agent.question ? "asking" : state(agent).toLowerCase()}` }, state(agent));
}

export class List {
  /** Newest first. @type {Agent[]} */
  agents = [];
  #pages = 1;
  /** Counts calls to `update`, so that a poll which began before one does not overwrite it with older data. */
  #updates = 0;
  /** @type {string | undefined} */
  #chosen;
  /** @type {Map<string, {link: HTMLElement, shown: string}>} */
  #items = new Map();
  #links = h("nav", { "aria-label": "Agents" });
  #older = button("Show older", () => (this.#pages++, this.#read()), { look: "quiet" });
  #empty = h("p", { class: "empty" }, "No agents yet. Those that you start, here or in a terminal, are listed here.");
  #loaded = false;
  #more = false;
  element = h(
    "aside",
    { class: "list" },
    h("header", {}, brand(), h("a", { class: "button", href: "#/new" }, icon("plus"), "New agent")),
    this.#links,
    new Orphans().element,
    h(
      "footer",
      {},
      button("GitHub token", askForGithubToken, { look: "quiet" }),
      button("Disk", showDisk, { look: "quiet" }),
      button("Sign out", signOut, { look: "quiet" }),
    ),
  );

  constructor() {
    this.#poll();
  }

  /** @param {string | undefined} id */
  choose(id) {
    this.#chosen = id;
    this.#draw();
  }

  /** @param {string} id @param {Agent} [agent] left out: it has been erased */
  update(id, agent) {
    const others = this.agents.filter((other) => other.id !== id);
    this.agents = agent ? [agent, ...others].sort((a, b) => b.createdAt - a.createdAt) : others;
    this.#updates++;
    this.#draw();
  }

  async #poll() {
    for (; ; await pause(POLL_MILLISECONDS)) {
      const read =
        document.hidden ||
        (await this.#read().then(
          () => true,
          () => false,
        ));
      this.element.classList.toggle("stale", !read);
    }
  }

  async #read() {
    /** @type {Agent[]} */
    const agents = [];
    const updates = this.#updates;
    let next;
    do {
      const page = await call("GET", `api/agents?limit=${PAGE_AGENTS}${next ? `&after=${next}` : ""}`);
      agents.push(...page.agents);
      next = page.next;
    } while (next && agents.length < this.#pages * PAGE_AGENTS);
    const fresher = updates === this.#updates ? undefined : this.agents.find(({ id }) => id === this.#chosen);
    this.agents = agents.map((agent) => (agent.id === fresher?.id ? fresher : agent));
    this.#loaded = true;
    this.#more = !!next;
    this.#draw();
  }

  #draw() {
    this.#items = new Map(this.agents.map((agent) => [agent.id, this.#item(agent)]));
    const links = [...this.#items.values()].map(({ link }) => link);
    fill(this.#links, ...links, this.#more && this.#older, this.#loaded && !links.length && this.#empty);
  }

  /** @param {Agent} agent */
  #item(agent) {
    const item = this.#items.get(agent.id) ?? { link: h("a", { href: `#/agents/${agent.id}` }), shown: "" };
    item.link.ariaCurrent = agent.id === this.#chosen ? "page" : null;
    const usage = usageSummary(agent);
    const shown = JSON.stringify([state(agent), age(agent.createdAt), usage, agent.question]);
    if (shown !== item.shown) {
      const where = h("span", { class: "clipped" }, agent.repository ?? "");
      const origin = agent.attempt ? `attempt ${agent.attempt.number}` : agent.forkOf && "fork";
      const tag = origin && h("span", { class: "tag" }, origin);
      const details = h("small", {}, badge(agent), tag, where, h("time", {}, age(agent.createdAt)));
      const question = agent.question && h("small", { class: "asks clipped" }, agent.question.text);
      const spent = usage && h("small", { class: "usage" }, usage);
      fill(item.link, h("span", { class: "clipped" }, agent.title), details, question, spent);
    }
    return { ...item, shown };
  }
}

function askForGithubToken() {
  const input = h("input", { type: "password", required: true, autocomplete: "off", placeholder: "github_pat_…" });
  const put = (/** @type {string} */ token) => call("PUT", "api/account/github", { body: { token } });
  const action = () => {
    if (!input.value.trim()) throw new Error("paste a token first");
    return put(input.value.trim());
  };
  const remove = async () => {
    await put("");
    input.closest("dialog")?.close();
    toast("No GitHub token is saved now.");
  };
  const use =
    "The server uses it to clone your private repositories and to open pull requests. It never enters a sandbox.";
  return ask(
    { title: "GitHub token", verb: "Save", action },
    h("p", {}, use),
    field("Token", input),
    button("Remove the saved token", remove, { look: "quiet" }),
  );
}
