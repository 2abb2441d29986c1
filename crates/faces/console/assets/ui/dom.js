// Makes elements. A string that is given here stays text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : `${value}`);
  }
  fill(element, ...children);
  return element;
}

/** Sets the children. Those that are in place already are not touched, so they keep the focus and the selection.
 * @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  const wanted = children.flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
  const kept = new Set(wanted);
  for (const child of [...parent.childNodes]) if (!kept.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/** @param {string} name one of those in index.html */
export function icon(name) {
  const space = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(space, "svg");
  svg.setAttribute("class", "icon");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(space, "use")).setAttribute("href", `#icon-${name}`);
  return svg;
}

/** A button that ignores clicks while `action` runs, and shows its error in a toast.
 * @param {string} label @param {() => unknown} action
 * @param {{icon?: string, look?: string, title?: string}} options the look `bare` shows only the icon */
export function button(label, action, { icon: name, look, title } = {}) {
  const onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      showError(error);
    }
    element.ariaBusy = null;
  };
  const attributes = { type: "button", class: look, title: title ?? (name && label), onclick };
  const element = h("button", attributes, name && icon(name), h("span", {}, label));
  return element;
}

const TOAST_MILLISECONDS = 8000;

/** @param {string} text */
export function toast(text) {
  const element = h("p", {}, text);
  element.addEventListener("click", () => element.remove());
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), TOAST_MILLISECONDS);
}

/** @param {unknown} error */
export function showError(error) {
  if (!(error instanceof DOMException && error.name === "AbortError")) toast(describeError(error));
}

/** The server's messages begin in lower case, as the command line prints them after a prefix.
 * @param {unknown} error */
export function describeError(error) {
  const message = error instanceof Error ? error.message : `${error}`;
  return message.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());
}

/** Whether it is an Enter that is meant to send. Safari ends a composition before the key's event, but marks it 229.
 * @param {KeyboardEvent} event */
export function isSendKey(event) {
  const composing = event.isComposing || event.keyCode === 229;
  return event.key === "Enter" && !event.shiftKey && !composing && !matchMedia("(pointer: coarse)").matches;
}

/** Saves a file. Its type is one that no browser runs, whatever the name says.
 * @param {string} name @param {BlobPart} content */
export function save(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Keeps what is typed across a reload. An `input` event saves it. @param {string} key
 * @param {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} field */
export function remember(key, field) {
  field.value = localStorage.getItem(key) ?? field.value;
  let isKept = true;
  field.addEventListener("input", () => {
    try {
      if (field.value) localStorage.setItem(key, field.value);
      else localStorage.removeItem(key);
      isKept = true;
    } catch {
      localStorage.removeItem(key);
      if (isKept) toast("The browser has no room to keep this text. Send it before you leave the page.");
      isKept = false;
    }
  });
}

/** Changes a field as typing does. @param {HTMLTextAreaElement} field @param {string} text */
export function setValue(field, text) {
  field.value = text;
  field.dispatchEvent(new Event("input"));
}
