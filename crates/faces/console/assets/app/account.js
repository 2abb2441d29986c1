// Who is signed in, and what they can do for the whole account.

import { call } from "../server/api.js";
import { storedAccount } from "../server/storage.js";
import { ask, field } from "../ui/dialog.js";
import { button, h, toast } from "../ui/dom.js";
import { notificationsButton } from "./attention.js";
import { showDisk } from "./disk.js";
import { signOut } from "./sign-in.js";

export function accountFooter() {
  const name = storedAccount()?.name;
  return h(
    "footer",
    {},
    h(
      "div",
      {},
      notificationsButton(),
      button("GitHub token", askForGithubToken, { look: "quiet" }),
      button("Disk", showDisk, { look: "quiet" }),
    ),
    h(
      "div",
      {},
      h("small", { class: "clipped", title: name }, name && `Signed in as ${name}`),
      button("Sign out", signOut, { look: "quiet" }),
    ),
  );
}

function askForGithubToken() {
  const input = h("input", { type: "password", required: true, autocomplete: "off", placeholder: "github_pat_…" });
  const put = (/** @type {string} */ token) => call("PUT", "api/account/github", { body: { token } });
  const action = async () => {
    if (!input.value.trim()) throw new Error("paste a token first");
    await put(input.value.trim());
    toast("The GitHub token is saved.");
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
