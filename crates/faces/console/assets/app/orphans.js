// Tells the owner of workspaces whose agents the store does not have, and adopts or deletes them.

import { ask, field } from "../ui/dialog.js";
import { button, fill, h } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { call, retry } from "../server/api.js";

/** @typedef {{id: string, needsImage: boolean}} Orphan */

export class Orphans {
  element = h("section", { class: "orphans", "aria-label": "Workspaces with no agent" });

  constructor() {
    // The list beside this one reports a server that cannot be reached.
    retry(() => this.#read()).catch(() => {});
  }

  async #read() {
    const server = await call("GET", "api/server");
    /** @type {Orphan[]} */
    const orphans = server.orphans ? (await call("GET", "api/orphans")).orphans : [];
    const heading = h("p", {}, `Kept: ${count(orphans.length, "workspace")} whose agent the store does not have.`);
    fill(this.element, orphans.length > 0 && heading, ...orphans.map((orphan) => this.#row(orphan)));
  }

  /** @param {Orphan} orphan */
  #row(orphan) {
    return h(
      "div",
      {},
      h("code", {}, orphan.id.slice(0, 8)),
      button("Adopt", () => this.#adopt(orphan), { look: "quiet" }),
      button("Delete", () => this.#delete(orphan), { look: "quiet" }),
    );
  }

  /** @param {Orphan} orphan */
  #adopt({ id, needsImage }) {
    const image = h("input", { required: "", autocomplete: "off" });
    const text = h("p", {}, "It becomes an agent with these files and no network. Its messages run as shell commands.");
    const action = async () => {
      const body = needsImage ? { image: { server: { name: image.value.trim(), digest: "" } } } : {};
      await call("POST", `api/orphans/${id}/adopt`, { body });
      if (text.isConnected) location.hash = `#/agents/${id}`;
      await this.#read();
    };
    return ask(
      { title: `Adopt ${id.slice(0, 8)}?`, verb: "Adopt", action },
      text,
      needsImage && field("The image that it was made on, or any other that has a shell", image),
    );
  }

  /** @param {Orphan} orphan */
  #delete({ id }) {
    const action = () => call("DELETE", `api/orphans/${id}`).then(() => this.#read());
    return ask(
      { title: `Delete ${id.slice(0, 8)}?`, verb: "Delete", danger: true, action },
      h("p", {}, "Its files are deleted for good."),
    );
  }
}
