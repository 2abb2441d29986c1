// Getting a session: for a link's code, or for a token that is pasted.

import { field, form } from "../page/dialog.js";
import { cause, h } from "../page/dom.js";
import { signIn } from "../server/session.js";

/** Signs in by the link in the address, or by a token that an earlier release has stored. Gives the reason if that was
 * no good. */
export async function followLink() {
  const code = location.hash.match(/^#sign-in=(\w*)/)?.[1];
  const token = localStorage.getItem("token") ?? undefined;
  localStorage.removeItem("token");
  if (code !== undefined) history.replaceState(null, "", "#/");
  try {
    if (code !== undefined) await signIn({ code });
    else if (token) await signIn({ token });
  } catch (error) {
    return cause(error);
  }
}

export function brand() {
  return h("a", { class: "brand", href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "Towline");
}

/** @param {string} [fault] */
export function signInPage(fault) {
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
    fault && h("p", { class: "fault", role: "alert" }, fault),
    h("p", {}, "Run this in a terminal, and follow the link that it gives:"),
    h("pre", {}, "towline console"),
    form(submit, [field("Or paste your token", input)], [h("button", { class: "primary" }, "Sign in")]),
  );
}
