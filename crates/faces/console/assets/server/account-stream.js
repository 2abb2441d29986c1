// Follows `GET /api/events` for all of a browser's tabs at once. A browser allows six connections to a server, so only
// one tab, the leader, holds the stream, and it passes on what it hears. Web Locks could choose that tab, but a
// plain-HTTP page has none, and they would leave the lead with a tab that has been frozen.

import { readEvents, retry } from "./api.js";

/** The server sends a keep-alive every 15 s. A tab that hears nothing for this long takes the lead. */
const SILENCE_MILLISECONDS_MAX = 45_000;
/** The same, for a tab that has just come into sight. */
const WAKING_SILENCE_MILLISECONDS_MAX = 20_000;
const CONNECT_SECONDS_MAX = 20;

/** One of the server's events, or `lost` with the reason as its data. A keep-alive has no name.
 * @typedef {{name?: string, data?: any}} News */

/** After each `ready`, the listener gets every change until the next `ready` or `lost`.
 * @param {string} account @param {(news: News) => void} listener @param {AbortSignal} signal */
export function followAccount(account, listener, signal) {
  const tabs = new BroadcastChannel(`events of ${account}`);
  /** Set while this tab leads. Of two leaders, the later stays. @type {{since: number, end: AbortController} | undefined} */
  let lead;
  let heardAt = 0;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let silence;

  /** @param {News} news */
  const hear = (news) => {
    heardAt = Date.now();
    clearTimeout(silence);
    silence = setTimeout(() => {
      if (lead) tell({ name: "lost", data: "the server has gone silent" });
      takeLead();
    }, SILENCE_MILLISECONDS_MAX);
    listener(news);
  };

  /** @param {News} news */
  const tell = (news) => {
    tabs.postMessage({ news });
    hear(news);
  };

  const stepDown = () => {
    lead?.end.abort();
    lead = undefined;
  };

  const takeLead = () => {
    stepDown();
    const end = new AbortController();
    lead = { since: Date.now() + Math.random(), end };
    tabs.postMessage({ leadsSince: lead.since });
    hear({});
    const lost = (/** @type {Error} */ error) => end.signal.aborted || tell({ name: "lost", data: error.message });
    // After a refusal that is not worth retrying at once, the silence brings the next try.
    retry((recovered) => listen(tell, recovered, end.signal), lost).catch(lost);
  };

  const resign = () => {
    if (lead) tabs.postMessage({ resigns: true });
    stepDown();
  };

  tabs.onmessage = ({ data: { news, leadsSince, resigns } }) => {
    if (news && !lead) hear(news);
    else if (resigns && !lead) takeLead();
    else if (lead && leadsSince > lead.since) stepDown();
  };
  const wake = () => !document.hidden && Date.now() - heardAt > WAKING_SILENCE_MILLISECONDS_MAX && takeLead();
  addEventListener("visibilitychange", wake, { signal });
  addEventListener("pageshow", ({ persisted }) => persisted && takeLead(), { signal });
  addEventListener("pagehide", resign, { signal });
  signal.addEventListener("abort", () => {
    resign();
    clearTimeout(silence);
    tabs.close();
  });
  takeLead();
}

/** Ends only by failing. @param {(news: News) => void} tell @param {() => void} recovered @param {AbortSignal} signal */
async function listen(tell, recovered, signal) {
  for await (const events of readEvents("api/events", { signal, seconds: CONNECT_SECONDS_MAX })) {
    recovered();
    for (const event of events) tell(event);
  }
}
