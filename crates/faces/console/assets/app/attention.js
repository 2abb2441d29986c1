// Tells the user which agents need them, in the tab's title and by notifications, and the server what they have seen.

import { call, retry } from "../server/api.js";
import { pageSignal } from "../ui/dialog.js";
import { button, fill, h, toast } from "../ui/dom.js";
import { state } from "../ui/format.js";

/** @typedef {import("../server/agents.js").AgentStore} AgentStore */

const NOTIFY_KEY = "notify";

/** Empty if none does. @param {AgentStore} store */
export function needingCount(store) {
  const { agents, hasMore } = store.needing;
  return agents.length || hasMore ? `${agents.length}${hasMore ? "+" : ""}` : "";
}

/** It comes from the store, which a tab that is out of sight still hears.
 * @param {AgentStore} store @param {string | undefined} id the agent that is open @param {boolean} isAttempts */
export function drawTitle(store, id, isAttempts) {
  const agent = store.get(id);
  const count = needingCount(store);
  const what = store.trouble ? "Offline" : agent && (isAttempts ? "Attempts" : state(agent));
  document.title = (count && `(${count}) `) + [what, agent?.title ?? "Towline"].filter(Boolean).join(" · ");
}

/** Call it once the page has drawn the agent's turn. If the tab is out of sight, that counts when it is next seen.
 * @param {Agent} agent */
export function markSeen({ id, attention, updatedAt }) {
  if (attention !== "unseen" && attention !== "failure") return;
  // If the server refuses, the agent stays marked in the list, which says all that there is to say.
  const mark = () => retry(() => call("PATCH", `api/agents/${id}`, { body: { seen: updatedAt } })).catch(() => {});
  if (document.hidden) addEventListener("visibilitychange", mark, { once: true, signal: pageSignal() });
  else mark();
}

/** A browser has them only for a page on HTTPS or loopback. */
const canNotify = () => isSecureContext && "Notification" in window;
const isNotifying = () => canNotify() && Notification.permission === "granted" && !!localStorage.getItem(NOTIFY_KEY);

export function notificationsButton() {
  const draw = () => fill(element, h("span", {}, isNotifying() ? "Stop notifying" : "Notify me"));
  const toggle = async () => {
    if (isNotifying()) localStorage.removeItem(NOTIFY_KEY);
    else if (!canNotify()) throw new Error("this browser gives this page no notifications. They need HTTPS or localhost");
    else if ((await Notification.requestPermission()) !== "granted") {
      throw new Error("the browser blocks this site's notifications: allow them in its settings");
    } else {
      localStorage.setItem(NOTIFY_KEY, "on");
      toast("While a tab of the console is open, you will be told when an agent needs you.");
    }
    draw();
  };
  const element = button("", toggle, { look: "quiet" });
  draw();
  return element;
}

/** Shows a notification when an agent comes to need its user, and takes it away when it no longer does.
 * @param {AgentStore} store @param {AbortSignal} signal */
export function notifyOfAgents(store, signal) {
  /** By the server's clock. What happened before the page was opened is no news. @type {number | undefined} */
  let since;
  /** By their tags. @type {Map<string, Notification | undefined>} */
  let known = new Map();
  const update = () => {
    if (since === undefined && !store.isListed) return;
    const start = (since ??= store.agents.reduce((latest, agent) => Math.max(latest, agent.attention ? agent.updatedAt : 0), 0));
    const before = known;
    known = new Map();
    for (const agent of store.needing.agents) {
      const tag = `${agent.id} ${agent.turnId} ${agent.attention}`;
      known.set(tag, before.has(tag) || agent.updatedAt <= start ? before.get(tag) : notify(agent, tag));
    }
    for (const [tag, notification] of before) if (!known.has(tag)) notification?.close();
  };
  store.addEventListener("change", update, { signal });
}

/** Several tabs that use the same tag show one notification. @param {Agent} agent @param {string} tag */
function notify(agent, tag) {
  if (!isNotifying() || (!document.hidden && document.hasFocus())) return undefined;
  const body = agent.question?.text ?? agent.failure?.message;
  try {
    const notification = new Notification(`${state(agent)} · ${agent.title}`, { body, tag, icon: "console/icon.svg" });
    notification.addEventListener("click", () => {
      focus();
      location.hash = `#/agents/${agent.id}`;
    });
    return notification;
  } catch {
    // Phones allow them only to a service worker, which the console does not have.
    return undefined;
  }
}
