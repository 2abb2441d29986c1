// Reads the patches of the tool `apply_patch`, which are in OpenAI's format, and shows them as diffs.

import { h } from "../ui/dom.js";
import { escapeName } from "../ui/format.js";
import { code } from "../server/render.js";

/** @typedef {{verb: string, path: string, movedTo?: string, lines: string[]}} Section */

const TAGS = new Map(Object.entries({ add: "new", delete: "deleted" }));

/** Empty if it is no such patch. @param {string} patch */
export function patchSections(patch) {
  /** @type {Section[]} */
  const sections = [];
  for (const line of patch.trim().split(/\r?\n/)) {
    const [, verb, path] = line.match(/^\*\*\*\s*(add|update|delete) file:(.*)/is) ?? [];
    const movedTo = line.match(/^\*\*\*\s*move to:(.*)/is)?.[1];
    const last = sections.at(-1);
    if (verb) sections.push({ verb: verb.toLowerCase(), path: path.trim(), lines: [] });
    else if (movedTo && last) last.movedTo = movedTo.trim();
    else if (!/^\*\*\*\s*end /i.test(line) && (last?.lines.length || line.trim() !== "@@")) last?.lines.push(line);
  }
  return sections;
}

/** @param {Section} section */
export function sectionView({ verb, path, movedTo, lines }) {
  const name = h("code", {}, escapeName(movedTo ? `${path} → ${movedTo}` : path));
  const tag = TAGS.has(verb) && h("span", { class: "tag" }, TAGS.get(verb));
  const hunks = lines.length > 0 && code({ kind: "hunks", text: lines.join("\n"), language: movedTo ?? path });
  return h("div", { class: "patched" }, h("p", {}, name, tag), hunks);
}
