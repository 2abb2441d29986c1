// The workspace as it is now, with view, download and upload.

import { ask } from "../ui/dialog.js";
import { button, describeError, fill, h, toast } from "../ui/dom.js";
import { escapeName, isActive } from "../ui/format.js";
import { retry } from "../server/api.js";
import { ApiError } from "../server/http.js";
import { Sandbox } from "../server/provider.js";
import { Tree } from "../server/tree.js";
import { folderView } from "./folder.js";
import { viewer } from "./viewer.js";

const WORKSPACE = ["workspace"];
/** A build changes thousands of files a second. */
const DRAW_GAP_MILLISECONDS = 100;

/** @param {string} id @param {AbortSignal} signal @returns {Pane} */
export function filesPane(id, signal) {
  const tree = new Tree();
  /** @type {Sandbox} */
  let sandbox;
  /** @type {ReturnType<typeof viewer> | undefined} */
  let viewing;
  let attached = false;
  /** Whether `tree` is up to date, and so can tell what an upload would replace. */
  let listed = false;
  let retired = false;
  let drawDue = false;
  let target = WORKSPACE;

  const note = h("div", { class: "banner", role: "status" });
  const where = h("code", {}, "/workspace");
  const root = folderView(WORKSPACE, {
    onFolder(path) {
      target = path;
      where.textContent = escapeName(`/${path.join("/")}`);
    },
    onDrop: (event, folder) => drop(event, folder),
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
    const watch = (/** @type {() => void} */ recovered) => {
      sandbox = new Sandbox(id, signal);
      const watching = sandbox.watch((event) => {
        recovered();
        tree.apply(event);
        listed = true;
        if (!drawDue) setTimeout(draw, note.firstChild ? 0 : DRAW_GAP_MILLISECONDS);
        drawDue = true;
        fill(note);
      });
      return watching.finally(() => (listed = false));
    };
    const ended = await retry(watch, (error) => fill(note, h("p", {}, describeError(error)))).catch((error) => error);
    const slug = ended instanceof ApiError && ended.slug;
    attached = retired || slug === "agent-retired";
    if (attached) return fill(note, h("p", {}, "A retired agent has no sandbox. Its work is under Changes."));
    const [words, verb] =
      slug === "parked"
        ? ["The sandbox is parked. Its files are kept.", "Wake it"]
        : [describeError(ended), "Try again"];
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
      .catch((error) => toast(`${escapeName(file.name)} was not uploaded: ${error.message}`));
    progress.remove();
  };

  /** @param {File[]} files @param {string[]} folder */
  const upload = async (files, folder) => {
    for (const file of files) {
      if (!listed) {
        toast(`${escapeName(file.name)} was not uploaded: the sandbox is not open. Try again when its files show.`);
        continue;
      }
      const path = folder.concat(file.name);
      let wanted = !tree.find(path);
      const question = { title: "Replace this file?", verb: "Replace", danger: true, action: () => (wanted = true) };
      if (!wanted) await ask(question, h("p", {}, `/${escapeName(path.join("/"))} is there already.`));
      if (wanted) await write(file, path);
    }
  };

  const picker = h("input", { type: "file", multiple: true, hidden: true });
  picker.addEventListener("change", () => {
    upload([...(picker.files ?? [])], target);
    picker.value = "";
  });
  /** @param {DragEvent} event @param {string[]} folder */
  const drop = (event, folder) => {
    event.preventDefault();
    event.stopPropagation();
    upload([...(event.dataTransfer?.files ?? [])], folder);
  };
  const choose = button("Upload", () => picker.click(), {
    icon: "upload",
    title: "Upload files to this folder, or drop them here",
  });
  const listing = h(
    "div",
    { ondrop: (event) => drop(event, target), ondragover: (event) => event.preventDefault() },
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
