// One agent in the list.

import { projectOf } from "../server/agents.js";
import { fill, h } from "../ui/dom.js";
import { age, count, state } from "../ui/format.js";
import { usageSummary } from "../ui/usage.js";

const ATTENTION = { question: "Has a question", failure: "Not seen yet", unseen: "Not seen yet" };

/** @param {Agent} agent */
export function badge(agent) {
  return h("span", { class: `badge ${agent.question ? "asking" : state(agent).toLowerCase()}` }, state(agent));
}

/** `owner/name` as it is, and the last part of a folder or a URL. @param {string} project */
function shortName(project) {
  return /^\/|:\/\//.test(project) ? (project.split("/").findLast(Boolean) ?? project) : project;
}

/** @param {Agent} agent */
function work({ changes, delivered }) {
  if (!changes?.files) return undefined;
  return h(
    "small",
    { class: "work" },
    h("span", {}, count(changes.files, "file")),
    changes.added > 0 && h("span", { class: "more" }, `+${changes.added.toLocaleString("en")}`),
    changes.removed > 0 && h("span", { class: "fewer" }, `−${changes.removed.toLocaleString("en")}`),
    delivered && h("span", { class: "tag" }, delivered),
  );
}

export class ListRow {
  /** @type {Agent | undefined} */
  #shown;
  #time = h("time");

  /** @param {string} id */
  constructor(id) {
    this.link = h("a", { href: `#/agents/${id}` });
  }

  /** @param {Agent} agent */
  show(agent) {
    const active = agent.updatedAt || agent.createdAt;
    if (this.#time.textContent !== age(active)) this.#time.textContent = age(active);
    if (agent === this.#shown) return;
    this.#shown = agent;
    this.#time.title = `Last active ${new Date(active).toLocaleString()}`;
    const { title, attention, attempt, forkOf, archived, question } = agent;
    const project = projectOf(agent);
    const usage = usageSummary(agent);
    const tags = [attempt ? `attempt ${attempt.number}` : forkOf && "fork", archived && "archived"];
    const dot = attention && h("span", { class: `dot for-${attention}`, role: "img", "aria-label": ATTENTION[attention] });
    fill(
      this.link,
      h("span", { class: "title" }, h("span", { class: "clipped", title }, title), dot),
      h(
        "small",
        {},
        badge(agent),
        ...tags.map((tag) => tag && h("span", { class: "tag" }, tag)),
        project && h("span", { class: "clipped", title: project }, shortName(project)),
        this.#time,
      ),
      question && h("small", { class: "asks clipped" }, question.text),
      work(agent),
      usage && h("small", { class: "usage" }, usage),
    );
  }
}
