// Uploads files into a sandbox, one at a time, and replaces none without asking.

import { showName } from "../server/bytes.js";
import { isTaken, uploadFile } from "../server/file-transfers.js";
import { Transfer } from "./transfers.js";

/** @type {Promise<unknown>} */
let queue = Promise.resolve();

/** @template T @param {() => Promise<T>} work */
function inTurn(work) {
  const result = queue.then(work);
  queue = result.catch(() => {});
  return result;
}

/** @param {string} id the agent's @param {string} title the agent's @param {File} file @param {string[]} folder
 * @param {boolean} isListed whether the folder is known to have that name, if only as a link that leads nowhere */
export async function startUpload(id, title, file, folder, isListed) {
  const path = [...folder, file.name];
  const transfer = new Transfer(`${showName(`/${path.join("/")}`)} · ${title}`, file.size);
  const write = () => transfer.run("Uploading…", (progress) => uploadFile(id, path, file, progress));
  const writeIfFree = async () => {
    if (await transfer.run("Opening the sandbox…", ({ signal }) => isTaken(id, path, signal))) return false;
    await write();
    return true;
  };
  try {
    if (!folder.join("/").isWellFormed()) throw new Error("the folder's name is not UTF-8. Choose another folder.");
    if (isListed || !(await inTurn(writeIfFree))) {
      await transfer.confirm("It is there already.", "Replace");
      await inTurn(write);
    }
    transfer.end("Uploaded");
  } catch (error) {
    transfer.end("Not uploaded", error);
  }
}
