// Getting the token: for a link's code, or as it is pasted.

import { field, form } from "../page/dialog.js";
import { cause, h } from "../page/dom.js";
import { call } from "../server/api.js";

/** Gives the reason if the address had a link's code and that was no good. */
export async function followLink() {
  const code = location.hash.match(/^#sign-in=(\w*)/)?.[1];
  if (code === undefined) return;
  history.replaceState(null, "", "#/");
  try {
    localStorage.setItem("token", (await call("POST", "console/sign-in", { body: { code }, bearer: "" })).token);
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
  const signIn = async () => {
    const bearer = input.value.trim();
    if (/[^ -~]/.test(bearer)) throw new Error("that is not a token: copy it again");
    await call("GET", "api/server", { bearer });
    localStorage.setItem("token", bearer);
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
    form(signIn, [field("Or paste your token", input)], [h("button", { class: "primary" }, "Sign in")]),
  );
}
