// The workspace as it is now, with view, download and upload.

import { button, describeError, fill, h } from "../ui/dom.js";
import { isActive } from "../ui/format.js";
import { retry } from "../server/api.js";
import { showName } from "../server/bytes.js";
import { downloadFile } from "../server/file-transfers.js";
import { ApiError } from "../server/http.js";
import { Sandbox } from "../server/provider.js";
import { readRaw } from "../server/raw-files.js";
import { folderView } from "./folder.js";
import { Listing } from "./listing.js";
import { startDownload } from "./transfers.js";
import { startUpload } from "./uploads.js";
import { viewer } from "./viewer.js";

const WORKSPACE = ["workspace"];
/** A build changes thousands of files a second. */
const DRAW_GAP_MILLISECONDS = 100;

/** @param {string} id @param {AbortSignal} signal @returns {Pane} */
export function filesPane(id, signal) {
  const listing = new Listing(id, () => draw(), signal);
  /** @type {Sandbox} */
  let sandbox;
  /** @type {ReturnType<typeof viewer> | undefined} */
  let viewing;
  let attached = false;
  let title = id.slice(0, 8);
  let retired = false;
  let drawDue = false;
  let target = WORKSPACE;

  const note = h("div", { class: "banner", role: "status" });
  const where = h("code", {}, "/workspace");
  const root = folderView(WORKSPACE, {
    listing,
    onFolder(path) {
      target = path;
      where.textContent = showName(`/${path.join("/")}`);
    },
    onDrop: (event, folder) => drop(event, folder),
    onFile(path) {
      const opener = document.activeElement;
      const back = () => {
        view(undefined);
        if (opener instanceof HTMLElement) opener.focus();
      };
      const download = () =>
        startDownload(showName(path.at(-1) ?? ""), listing.find(path)?.size, (it) => downloadFile(id, path, it));
      view(viewer(path, read, download, back));
    },
  });

  /** @type {import("./viewer.js").Read} */
  const read = (path, bytesMax) =>
    path.join("/").isWellFormed() ? sandbox.read(path, { bytesMax }) : readRaw(id, path, signal, { bytesMax });

  /** @param {typeof viewing} file */
  const view = (file) => {
    viewing = file;
    browser.hidden = !!file;
    fill(element, note, browser, file?.element);
    file?.back.focus();
    draw();
  };

  const draw = () => {
    drawDue = false;
    if (viewing) viewing.show(listing.find(viewing.path));
    else root.show();
  };

  const attach = async () => {
    attached = true;
    fill(note, h("p", {}, "Opening the sandbox…"));
    const watch = (/** @type {() => void} */ recovered) => {
      sandbox = new Sandbox(id, signal);
      return sandbox.watch((event) => {
        recovered();
        listing.tree.apply(event);
        if (!drawDue) setTimeout(draw, note.firstChild ? 0 : DRAW_GAP_MILLISECONDS);
        drawDue = true;
        fill(note);
      });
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

  /** @param {File[]} files @param {string[]} folder */
  const upload = (files, folder) => {
    for (const file of files) startUpload(id, title, file, folder, !!listing.find([...folder, file.name]));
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
  const browser = h(
    "div",
    { ondrop: (event) => drop(event, target), ondragover: (event) => event.preventDefault() },
    h("header", {}, h("p", { class: "clipped" }, where), choose, picker),
    h("div", { class: "body tree" }, root.element),
  );
  const element = h("div", {}, note, browser);
  attach();

  /** An idle agent's sandbox is left parked. @param {Agent} [agent] */
  const refresh = (agent) => {
    title = agent?.title ?? title;
    retired ||= !!agent?.retired;
    if (!attached && (!agent || retired || isActive(agent))) attach();
  };
  return { element, refresh };
}
