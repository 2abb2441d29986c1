// What the page knows of the account's agents: the pages that it has listed, and every change since. It never polls,
// and never reads all of them, however many there are.

import { followAccount } from "./account-stream.js";
import { call, coalesce, retry } from "./api.js";

export const PAGE_AGENTS = 100;
const LIST_SECONDS_MAX = 20;
/** A burst of changes is drawn this often. */
const CHANGE_GAP_MILLISECONDS = 100;

/** The parameters of `GET /api/agents` that choose agents.
 * @typedef {Partial<Record<"status" | "repository" | "q" | "attention" | "archived", string>>} Filter */

/** @type {Filter} */
const NEEDING = { attention: "true" };

/** Where its files came from. @param {Agent} agent */
export const projectOf = (agent) => agent.repository ?? agent.uploadedFrom;

/** Emits `change` when anything below has changed, and `ready` when changes may have been missed. */
export class AgentStore extends EventTarget {
  /** Why what is known may be out of date. Empty if it is not. */
  trouble = "";
  /** Why the server has refused the filter. */
  refusal = "";
  /** Whether the filter's first page has been read. */
  isListed = false;
  /** @type {Filter} */
  #filter = {};
  /** @type {Map<string, Agent>} */
  #listed = new Map();
  /** From the stream, which is never behind a list for long, so these win. An erased one is `undefined`.
   * @type {Map<string, Agent | undefined>} */
  #told = new Map();
  /** The ids that the filter's pages had. Only the server can tell what a search matches. @type {Set<string>} */
  #found = new Set();
  /** The cursors of the next pages. @type {{filter?: string, needing?: string}} */
  #next = {};
  #pages = 1;
  /** The agent that is open, which is listed whatever the filter. @type {string | undefined} */
  #open;
  #listing = new AbortController();
  #isLive = false;
  #changed;

  /** @param {string} account @param {AbortSignal} signal */
  constructor(account, signal) {
    super();
    this.#changed = coalesce(async () => this.#announce(), CHANGE_GAP_MILLISECONDS, signal);
    followAccount(account, (news) => this.#hear(news), signal);
  }

  /** In no order. */
  get agents() {
    return [...new Map([...this.#listed, ...this.#told]).values()].filter((agent) => agent !== undefined);
  }

  /** @param {string | undefined} id */
  get(id = "") {
    return this.#told.has(id) ? this.#told.get(id) : this.#listed.get(id);
  }

  /** @param {string} id */
  isErased(id) {
    return this.#told.has(id) && !this.#told.get(id);
  }

  /** Those that need their user, and whether the server has more of them. */
  get needing() {
    const agents = this.agents.filter(({ attention, archived }) => attention && !archived);
    return { agents, hasMore: !!this.#next.needing };
  }

  /** Those that the filter chooses, whether the server has more of them, and how many have been asked for. */
  get matching() {
    const { status, repository, q, attention, archived = "false" } = this.#filter;
    const agents = this.agents.filter(
      (agent) =>
        (!status || status.split(",").includes(agent.status)) &&
        (!repository || repository === projectOf(agent)) &&
        (!q || this.#found.has(agent.id)) &&
        (!attention || agent.attention) &&
        (archived === "any" || archived === `${!!agent.archived}`),
    );
    return { agents, hasMore: !!this.#next.filter, wanted: this.#pages * PAGE_AGENTS };
  }

  /** @param {Filter} filter */
  setFilter(filter) {
    this.#filter = filter;
    this.#pages = 1;
    this.isListed = false;
    this.#list();
  }

  showMore() {
    this.#pages++;
    return this.#list();
  }

  /** @param {string | undefined} id */
  setOpen(id) {
    this.#open = id;
  }

  /** Takes what another request has said of an agent. The stream says the same in the right order, so this counts only
   * until it has. @param {string} id @param {Agent} [agent] left out: it has been erased */
  update(id, agent) {
    if (!agent || (!this.#isLive && this.#told.get(id))) this.#told.set(id, agent);
    else if (!this.#isLive || !this.#listed.has(id)) this.#listed.set(id, agent);
    this.#changed();
  }

  #announce() {
    this.dispatchEvent(new Event("change"));
    // As the user works through a full page of those that need them, the next ones move up.
    if (!this.#next.needing || this.needing.agents.length > PAGE_AGENTS / 2) return;
    this.#next.needing = undefined;
    this.#list();
  }

  /** @param {import("./account-stream.js").News} news */
  #hear({ name, data }) {
    if (name === "agent") this.#told.set(data.id, data);
    else if (name === "erased") this.#told.set(data.id, undefined);
    else if (name === "lost") {
      this.#isLive = false;
      this.trouble = data;
      this.#listing.abort();
    } else if (name === "ready") {
      this.#isLive = true;
      this.#listed = new Map(this.agents.map((agent) => [agent.id, agent]));
      this.#told.clear();
      this.#list();
      this.dispatchEvent(new Event("ready"));
    } else return;
    this.#changed();
  }

  /** Replaces what has been listed. With no stream it waits for the next `ready`. */
  async #list() {
    if (!this.#isLive) return;
    this.#listing.abort();
    const { signal } = (this.#listing = new AbortController());
    const open = this.#open;
    /** @type {Awaited<ReturnType<typeof readPages>>} */
    const none = { agents: [] };
    let refusal = "";
    /** @param {Record<string, string>} filter @param {number} pages */
    const read = (filter, pages) =>
      retry(
        () => readPages(filter, pages, signal),
        (error) => {
          if (!signal.aborted) this.trouble = error.message;
          this.#changed();
        },
      ).catch((error) => {
        refusal = error.message;
        return none;
      });
    const [found, needing, opened] = await Promise.all([
      read(this.#filter, this.#pages),
      read(NEEDING, this.#pages),
      open ? read({ prefix: open }, 1) : none,
    ]);
    if (signal.aborted) return;
    const openedSince = open !== this.#open && this.get(this.#open);
    const agents = [...(openedSince ? [openedSince] : []), ...found.agents, ...needing.agents, ...opened.agents];
    this.#listed = new Map(agents.map((agent) => [agent.id, agent]));
    this.#found = new Set(found.agents.map(({ id }) => id));
    this.#next = { filter: found.next, needing: needing.next };
    this.trouble = "";
    this.refusal = refusal;
    this.isListed = true;
    this.#changed();
  }
}

/** @param {Record<string, string>} filter @param {number} pages @param {AbortSignal} signal
 * @returns {Promise<{agents: Agent[], next?: string}>} */
export async function readPages(filter, pages, signal) {
  const agents = [];
  let next = "";
  do {
    const query = new URLSearchParams({ ...filter, limit: `${PAGE_AGENTS}`, ...(next && { after: next }) });
    const page = await call("GET", `api/agents?${query}`, { signal, seconds: LIST_SECONDS_MAX });
    agents.push(...page.agents);
    next = page.next;
  } while (next && agents.length < pages * PAGE_AGENTS);
  return { agents, next };
}
