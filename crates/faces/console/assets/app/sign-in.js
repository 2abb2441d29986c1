// Signing in, with a link or a pasted token, and signing out.

import { ask, field, form } from "../ui/dialog.js";
import { describeError, h } from "../ui/dom.js";
import { call } from "../server/api.js";
import { ANSWER_SECONDS_MAX, SESSION_KEY, showSignIn } from "../server/session.js";
import { claimStorage, clearStorage, holdsUnsent } from "../server/storage.js";

/** @param {{code?: string, token?: string}} proof a link's code, or an account's token */
async function signIn({ code, token = "" }) {
  const options = { body: { code }, bearer: token, seconds: ANSWER_SECONDS_MAX };
  const { account, ...session } = await call("POST", "console/sign-in", options);
  if (account) claimStorage(account);
  localStorage.setItem(SESSION_KEY, JSON.stringify(session));
}

/** Nothing is left in the browser for the next account, so it asks first if that would lose words. */
export function signOut() {
  if (!holdsUnsent()) return endSession();
  return ask(
    { title: "Sign out?", verb: "Discard and sign out", danger: true, action: endSession },
    h("p", {}, "This browser holds drafts or messages that have not been sent. Signing out removes them."),
  );
}

/** If the server cannot be reached, the session is removed only from this browser. */
async function endSession() {
  // The request never settles if the session has ended already.
  addEventListener("signed-out", clearStorage, { once: true });
  await call("POST", "console/sign-out", { seconds: ANSWER_SECONDS_MAX }).catch(() => {});
  showSignIn();
}

/** Signs in by the link in the address, or by a token that an earlier release has stored. Returns the error's text if
 * that fails. */
export async function followLink() {
  const code = location.hash.match(/^#sign-in=(\w*)/)?.[1];
  const token = localStorage.getItem("token") ?? undefined;
  localStorage.removeItem("token");
  if (code !== undefined) history.replaceState(null, "", "#/");
  try {
    if (code !== undefined) await signIn({ code });
    else if (token) await signIn({ token });
  } catch (error) {
    return describeError(error);
  }
}

export function brand() {
  return h("a", { class: "brand", href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "Towline");
}

/** @param {string} [failure] */
export function signInPage(failure) {
  const input = h("input", { type: "password", required: true, autocomplete: "off", placeholder: "tl_…" });
  const submit = async () => {
    const token = input.value.trim();
    if (/[^ -~]/.test(token)) throw new Error("that is not a token: copy it again");
    await signIn({ token });
    location.reload();
  };
  return h(
    "div",
    { class: "card sign-in" },
    brand(),
    h("h1", {}, "Sign in"),
    failure && h("p", { class: "error-text", role: "alert" }, describeError(failure)),
    h("p", {}, "Run this in a terminal, and follow the link that it gives:"),
    h("pre", {}, "towline console"),
    form(submit, [field("Or paste your token", input)], [h("button", { class: "primary" }, "Sign in")]),
  );
}
