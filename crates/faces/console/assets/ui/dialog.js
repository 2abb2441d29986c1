// Forms and modal dialogs.

import { button, describeError, fill, h, showError } from "./dom.js";

let page = new AbortController();

/** Ends the page that is shown, and with it its dialogs. Returns the signal of the next. */
export function turnPage() {
  page.abort();
  page = new AbortController();
  return page.signal;
}

/** Aborts when the page that is shown now is left. An action takes it before it first waits, and asks it afterwards
 * whether it may still open a dialog or go to another page. */
export function pageSignal() {
  return page.signal;
}

/** @param {string} label @param {HTMLElement} control */
export function field(label, control) {
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/** Radio buttons, of which the first is checked. @param {string} legend @param {Record<string, string>} labels by value */
export function choice(legend, labels) {
  const options = Object.entries(labels).map(([value, label], place) =>
    h("label", {}, h("input", { type: "radio", name: legend, value, checked: place === 0 }), label),
  );
  const element = h("fieldset", {}, h("legend", {}, legend), ...options);
  return { element, value: () => [...element.querySelectorAll("input")].find(({ checked }) => checked)?.value };
}

/** A form that shows in place why `action` failed, and keeps what was typed. If it has left the page, a toast says why.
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
      if (element.checkVisibility()) failure.scrollIntoView({ block: "nearest" });
      else showError(error);
    }
    element.ariaBusy = null;
  };
  const element = h("form", { onsubmit }, ...fields, failure, h("footer", {}, ...buttons));
  return element;
}

/** Resolves when the dialog has closed: with true if it stayed open until its action had succeeded. It closes when
 * `signal` aborts, which is by default when the page is left, and does not open if that has happened.
 * @param {{title: string, verb: string, danger?: boolean, action: () => unknown, signal?: AbortSignal}} question
 * @param {Child[]} fields @returns {Promise<boolean>} */
export async function ask({ title, verb, danger, action, signal = pageSignal() }, ...fields) {
  if (signal.aborted) return false;
  const dialog = h("dialog", { "aria-label": title });
  const close = () => dialog.close();
  // An Enter that is held down has pressed the button that opened the dialog, and must not also confirm it.
  dialog.addEventListener("keydown", (event) => event.key === "Enter" && event.repeat && event.preventDefault());
  const cancel = button("Cancel", close);
  const progress = h("small", { class: "progress", role: "status" });
  const agree = async () => {
    // A request that has left cannot be called back, so the dialog does not offer to.
    fill(cancel, "Close");
    fill(progress, "Under way. It goes on if you close this.");
    try {
      await action();
    } finally {
      fill(cancel, "Cancel");
      fill(progress);
    }
    dialog.close("done");
  };
  const buttons = [cancel, h("button", { class: danger ? "danger" : "primary" }, verb)];
  dialog.append(form(agree, [h("h2", {}, title), ...fields, progress], buttons));
  document.body.appendChild(dialog).showModal();
  signal.addEventListener("abort", close);
  await new Promise((resolve) => dialog.addEventListener("close", resolve));
  signal.removeEventListener("abort", close);
  dialog.remove();
  return dialog.returnValue === "done";
}
