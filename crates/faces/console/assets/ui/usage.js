// What an agent's model calls have cost, and how full its context is.

/** @param {number} part @param {number} whole */
const percent = (part, whole) => `${Math.floor((part * 100) / Math.max(whole, 1))}%`;

/** Empty before any call. @param {Agent} agent */
export function cost({ usage: { costUsd, totalTokens } }) {
  if (costUsd === undefined) return totalTokens > 0 ? "unknown" : "";
  return costUsd > 0 && costUsd < 0.01 ? "<$0.01" : `$${costUsd.toFixed(2)}`;
}

/** The share of its input that was read from the provider's cache. @param {Agent} agent */
export function cachedShare({ usage: { cachedTokens, promptTokens } }) {
  return promptTokens > 0 ? percent(cachedTokens, promptTokens) : "";
}

/** In tokens, if the size of the context is unknown. @param {Agent} agent */
export function contextUse({ context }) {
  if (!context) return "";
  return context.limit ? percent(context.tokens, context.limit) : `${Math.ceil(context.tokens / 1000)}k`;
}

/** All three on one line. @param {Agent} agent */
export function usageSummary(agent) {
  const [dollars, cached, context] = [cost, cachedShare, contextUse].map((format) => format(agent));
  const all = [
    dollars === "unknown" ? "cost unknown" : dollars,
    cached && `${cached} cached`,
    context && `${context} context`,
  ];
  return all.filter(Boolean).join(" · ");
}
