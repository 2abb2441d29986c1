// Forms and modal dialogs.

import { button, describeError, h } from "./dom.js";

/** @param {string} label @param {HTMLElement} control */
export function field(label, control) {
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/** A form that shows in place why `action` failed, and keeps what was typed.
 * @param {() => unknown} action @param {Child[]} fields @param {Child[]} buttons */
export function form(action, fields, buttons) {
  const failure = h("p", { class: "error-text", role: "alert" });
  /** @param {Event} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    failure.textContent = "";
    try {
      await action();
    } catch (error) {
      failure.textContent = describeError(error);
    }
    element.ariaBusy = null;
  };
  const element = h("form", { onsubmit }, ...fields, failure, h("footer", {}, ...buttons));
  return element;
}

/** Resolves when the dialog has closed.
 * @param {{title: string, verb: string, danger?: boolean, action: () => unknown}} question @param {Child[]} fields
 * @returns {Promise<unknown>} */
export function ask({ title, verb, danger, action }, ...fields) {
  const dialog = h("dialog", { "aria-label": title });
  dialog.addEventListener("close", () => dialog.remove());
  const agree = async () => {
    await action();
    dialog.close();
  };
  const buttons = [button("Cancel", () => dialog.close()), h("button", { class: danger ? "danger" : "primary" }, verb)];
  dialog.append(form(agree, [h("h2", {}, title), ...fields], buttons));
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => dialog.addEventListener("close", resolve));
}
