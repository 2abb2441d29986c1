// The account's agents: those that need their user first, with a search and filters.

import { projectOf } from "../server/agents.js";
import { button, describeError, fill, h, icon } from "../ui/dom.js";
import { isActive } from "../ui/format.js";
import { accountFooter } from "./account.js";
import { needingCount } from "./attention.js";
import { ListRow } from "./list-row.js";
import { Orphans } from "./orphans.js";
import { brand } from "./sign-in.js";

const TYPING_PAUSE_MILLISECONDS = 200;
/** Ages are shown in minutes. */
const AGE_MILLISECONDS = 60_000;

/** By the label. @type {Record<string, import("../server/agents.js").Filter>} */
const VIEWS = {
  All: {},
  "Needs you": { attention: "true" },
  "At work": { status: "starting,running" },
  Done: { status: "completed" },
  Failed: { status: "failed" },
  Stopped: { status: "cancelled" },
  Archived: { archived: "true" },
};

const URGENCY = { question: 3, failure: 2, unseen: 1 };

/** @param {Agent | undefined} agent */
const urgencyOf = (agent) => (agent?.attention && !agent.archived ? URGENCY[agent.attention] : 0);

export class List {
  #store;
  /** @type {string | undefined} */
  #chosen;
  /** Opening an agent ends its `attention`. It keeps its place until another is opened. */
  #chosenUrgency = 0;
  #mustScroll = false;
  /** @type {Map<string, ListRow>} */
  #rows = new Map();
  /** @type {Set<string>} */
  #projects = new Set();
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #typing;
  #search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search the agents", spellcheck: "false" });
  #view = h("select", { "aria-label": "Which agents" }, ...Object.keys(VIEWS).map((name) => h("option", {}, name)));
  #project = h("select", { "aria-label": "From where" }, h("option", { value: "" }, "Anywhere"));
  #needing = h("h2");
  #others = h("h2", {}, "Others");
  #note = h("p", { class: "empty" });
  #older = button("Show older", () => this.#store.showMore(), { look: "quiet" });
  #links = h("nav", { "aria-label": "Agents" });

  /** @param {import("../server/agents.js").AgentStore} store @param {AbortSignal} signal */
  constructor(store, signal) {
    this.#store = store;
    const shortcut = h("kbd", {}, /Mac|iP/.test(navigator.platform) ? "⌘K" : "Ctrl K");
    const heading = h("div", {}, brand());
    this.element = h(
      "section",
      { class: "list", onkeydown: (event) => this.#onKey(event) },
      h("header", {}, heading, h("a", { class: "button", href: "#/new" }, icon("plus"), "New agent")),
      h("search", {}, h("div", {}, this.#search, shortcut), this.#view, this.#project),
      this.#links,
      new Orphans().element,
      accountFooter(),
    );
    // In a narrow window the list is a page of its own.
    const narrow = matchMedia("(width < 760px)");
    const setRoles = () => {
      this.element.role = narrow.matches ? "main" : "complementary";
      Object.assign(heading, narrow.matches ? { role: "heading", ariaLevel: "1" } : { role: null, ariaLevel: null });
    };
    narrow.addEventListener("change", setRoles, { signal });
    setRoles();
    this.#search.addEventListener("input", () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.#filter(), TYPING_PAUSE_MILLISECONDS);
    });
    for (const select of [this.#view, this.#project]) select.addEventListener("change", () => this.#filter());
    store.addEventListener("change", () => this.#draw(), { signal });
    const ages = setInterval(() => this.#draw(), AGE_MILLISECONDS);
    signal.addEventListener("abort", () => clearInterval(ages));
  }

  /** @param {string | undefined} id */
  choose(id) {
    this.#chosen = id;
    this.#chosenUrgency = urgencyOf(this.#store.get(id));
    this.#mustScroll = true;
    this.#draw();
  }

  focusSearch() {
    this.#search.focus();
    this.#search.select();
  }

  #filter() {
    const q = this.#search.value.trim();
    const repository = this.#project.value;
    const search = q && { q, archived: "any" };
    this.#store.setFilter({ ...search, ...(repository && { repository }), ...VIEWS[this.#view.value] });
  }

  /** The rows are one stop of the Tab key, and the arrows move among them. @param {KeyboardEvent} event */
  #onKey(event) {
    const stops = [this.#search, ...this.#links.querySelectorAll("a")];
    const place = stops.findIndex((stop) => stop === event.target);
    /** @type {Record<string, number | undefined>} */
    const moves = { ArrowDown: place + 1, ArrowUp: place - 1, ...(place > 0 && { Home: 1, End: stops.length - 1 }) };
    const wanted = moves[event.key];
    if (place < 0 || wanted === undefined || event.altKey || event.ctrlKey || event.metaKey || event.isComposing) return;
    event.preventDefault();
    stops[wanted]?.focus();
    this.#setTabStop();
  }

  #setTabStop() {
    const links = [...this.#rows.values()].map(({ link }) => link);
    const focused = links.find((link) => link === document.activeElement);
    const stop = focused ?? this.#rows.get(this.#chosen ?? "")?.link ?? links[0];
    for (const link of links) link.tabIndex = link === stop ? 0 : -1;
  }

  /** Each of the two groups is cut to the pages that were asked for, but never so that the chosen agent goes. */
  #groups() {
    const { agents, hasMore, wanted } = this.#store.matching;
    const chosen = this.#store.get(this.#chosen);
    if (chosen && isActive(chosen)) this.#chosenUrgency = 0;
    const urgency = (/** @type {Agent} */ agent) =>
      agent === chosen && !agent.question ? this.#chosenUrgency : urgencyOf(agent);
    agents.sort((a, b) => urgency(b) - urgency(a) || b.createdAt - a.createdAt);
    const [needing, others] = [agents.filter(urgency), agents.filter((agent) => !urgency(agent))].map((group) =>
      group.filter((agent, place) => place < wanted || agent === chosen),
    );
    return { needing, others, hasMore: hasMore || needing.length + others.length < agents.length };
  }

  #draw() {
    const { isListed, refusal, trouble } = this.#store;
    this.element.classList.toggle("stale", !!trouble);
    this.#links.ariaBusy = isListed ? null : "true";
    // The rows stay as they are until the server has answered a new filter.
    if (!isListed && this.#rows.size && !trouble && this.#search.value.trim()) return;
    const { needing, others, hasMore } = this.#groups();
    const known = this.#rows;
    this.#rows = new Map();
    const link = (/** @type {Agent} */ agent) => {
      const row = known.get(agent.id) ?? new ListRow(agent.id);
      this.#rows.set(agent.id, row);
      row.show(agent);
      row.link.ariaCurrent = agent.id === this.#chosen ? "page" : null;
      return row.link;
    };
    const total = needingCount(this.#store);
    this.#needing.textContent = total ? `Needs you · ${total}` : "Just seen";
    this.#note.textContent = refusal ? describeError(refusal) : this.#emptyText();
    const focused = document.activeElement;
    fill(
      this.#links,
      needing.length > 0 && this.#needing,
      ...needing.map(link),
      needing.length > 0 && others.length > 0 && this.#others,
      ...others.map(link),
      hasMore && this.#older,
      (!!refusal || (isListed && !this.#rows.size)) && this.#note,
    );
    // An element that is moved loses the focus.
    if (focused instanceof HTMLElement && this.#links.contains(focused)) focused.focus({ preventScroll: true });
    this.#setTabStop();
    this.#drawProjects();
    const chosen = this.#rows.get(this.#chosen ?? "");
    if (this.#mustScroll) chosen?.link.scrollIntoView({ block: "nearest" });
    if (chosen && isListed) this.#mustScroll = false;
  }

  #emptyText() {
    const isFiltered = this.#search.value.trim() || this.#project.value || this.#view.selectedIndex > 0;
    return isFiltered ? "No agent matches." : "No agents yet. Those that you start, here or in a terminal, are listed here.";
  }

  #drawProjects() {
    for (const project of this.#store.agents.map(projectOf)) {
      if (!project || this.#projects.has(project)) continue;
      this.#projects.add(project);
      const after = [...this.#project.options].find(({ value }) => value > project);
      this.#project.add(h("option", { value: project }, project), after);
    }
  }
}
