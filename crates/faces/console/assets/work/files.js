// The workspace as it is now, with view, download and upload.

import { ask } from "../page/dialog.js";
import { button, cause, fill, h, toast } from "../page/dom.js";
import { isActive, visible } from "../page/words.js";
import { Refusal, persist } from "../server/api.js";
import { Sandbox } from "../server/provider.js";
import { Tree } from "../server/tree.js";
import { folderView } from "./folder.js";
import { viewer } from "./viewer.js";

const WORKSPACE = ["workspace"];
/** A build changes thousands of files a second. */
const DRAW_GAP_MILLISECONDS = 100;

/** @param {string} id @param {AbortSignal} signal @returns {import("../frame/agent.js").Pane} */
export function filesPane(id, signal) {
  const tree = new Tree();
  /** @type {Sandbox} */
  let sandbox;
  /** @type {ReturnType<typeof viewer> | undefined} */
  let viewing;
  let [attached, retired, drawDue, target] = [false, false, false, WORKSPACE];

  const [note, where] = [h("div", { class: "standing", role: "status" }), h("code", {}, "/workspace")];
  const root = folderView(WORKSPACE, {
    onFolder(path) {
      target = path;
      where.textContent = visible(`/${path.join("/")}`);
    },
    onFile(path) {
      const opener = document.activeElement;
      const back = () => {
        view(undefined);
        if (opener instanceof HTMLElement) opener.focus();
      };
      view(viewer(path, (path, bytesMax) => sandbox.read(path, bytesMax), back));
    },
  });

  /** @param {typeof viewing} file */
  const view = (file) => {
    viewing = file;
    listing.hidden = !!file;
    fill(element, note, listing, file?.element);
    file?.back.focus();
    draw();
  };

  const draw = () => {
    drawDue = false;
    if (viewing) viewing.show(tree.find(viewing.path));
    else root.show(tree.find(WORKSPACE) ?? { name: "" });
  };

  const attach = async () => {
    attached = true;
    fill(note, h("p", {}, "Opening the sandbox…"));
    const watch = (/** @type {() => void} */ recovered) =>
      (sandbox = new Sandbox(id, signal)).watch((event) => {
        recovered();
        tree.apply(event);
        if (!drawDue) setTimeout(draw, note.firstChild ? 0 : DRAW_GAP_MILLISECONDS);
        drawDue = true;
        fill(note);
      });
    const ended = await persist(watch, (error) => fill(note, h("p", {}, cause(error)))).catch((error) => error);
    const slug = ended instanceof Refusal && ended.slug;
    attached = retired || slug === "agent-retired";
    if (attached) return fill(note, h("p", {}, "A retired agent has no sandbox. Its work is under Changes."));
    const [words, verb] =
      slug === "parked" ? ["The sandbox is parked. Its files are kept.", "Wake it"] : [cause(ended), "Try again"];
    fill(
      note,
      h("p", {}, words),
      button(verb, () => void attach()),
    );
  };

  /** @param {File} file @param {string[]} path */
  const write = async (file, path) => {
    const progress = h("progress", { max: file.size || 1, value: 0, "aria-label": `Uploading ${file.name}` });
    listing.prepend(progress);
    await sandbox
      .write(path, file, (bytes) => (progress.value = bytes))
      .catch((error) => toast(`${visible(file.name)} was not uploaded: ${error.message}`));
    progress.remove();
  };

  /** @param {File[]} files */
  const upload = async (files) => {
    for (const [file, path] of files.map((file) => /** @type {const} */ ([file, target.concat(file.name)]))) {
      let wanted = !tree.find(path);
      const question = { title: "Replace this file?", verb: "Replace", danger: true, action: () => (wanted = true) };
      if (!wanted) await ask(question, h("p", {}, `/${visible(path.join("/"))} is there already.`));
      if (wanted) await write(file, path);
    }
  };

  const picker = h("input", { type: "file", multiple: true, hidden: true });
  picker.addEventListener("change", () => {
    upload([...(picker.files ?? [])]);
    picker.value = "";
  });
  /** @param {DragEvent} event */
  const ondrop = (event) => {
    event.preventDefault();
    upload([...(event.dataTransfer?.files ?? [])]);
  };
  const choose = button("Upload", () => picker.click(), {
    icon: "upload",
    title: "Upload files to this folder, or drop them here",
  });
  const listing = h(
    "div",
    { ondrop, ondragover: (event) => event.preventDefault() },
    h("header", {}, h("p", { class: "clipped" }, where), choose, picker),
    h("div", { class: "body tree" }, root.element),
  );
  const element = h("div", {}, note, listing);
  attach();

  /** An idle agent's sandbox is left parked. @param {Agent} [agent] */
  const refresh = (agent) => {
    retired ||= !!agent?.retired;
    if (!attached && (!agent || retired || isActive(agent))) attach();
  };
  return { element, refresh };
}
