// Lists and reads files whose paths are not UTF-8. The channel protocol cannot name them, so the sandbox's shell does.

import { call } from "./api.js";
import { bytesOf, decodeExactly, encodeExactly, isAmbiguous } from "./bytes.js";

/** In base64, a piece fits the 8 MiB that a command may print. */
const PIECE_MEBIBYTES = 4;
const COMMAND_SECONDS_MAX = 60;

/** The `x` keeps a newline at the end of the name. */
const SET_PATH = 'export LC_ALL=C; path=$(printf "$1x"); path=${path%x}';

/** For each name that matches `$2`: its size or `d`, a space, the name and a slash. */
const LIST = `cd "$path" || exit
for name in * .*; do
  case $name in . | ..) continue ;; $2) ;; *) continue ;; esac
  if [ -d "$name" ]; then size=d
  elif [ -f "$name" ]; then size=$(($(wc -c <"$name")))
  elif [ -e "$name" ] || [ -L "$name" ]; then size=0
  else continue; fi
  printf '%s %s/' "$size" "$name"
done | base64`;

const READ = `[ -f "$path" ] && [ -r "$path" ] || { echo 'it is not a file that can be read' >&2; exit 1; }
dd if="$path" bs=1048576 skip="$2" count=${PIECE_MEBIBYTES} | base64`;

/** @param {string} id @param {string} script @param {string[]} path @param {string} argument @param {AbortSignal} signal */
async function run(id, script, path, argument, signal) {
  const octal = [...encodeExactly(`/${path.join("/")}`)].map((byte) => `\\${byte.toString(8).padStart(3, "0")}`);
  const command = ["/bin/sh", "-c", `${SET_PATH}\n${script}`, "sh", octal.join(""), argument];
  const body = { command, timeoutSeconds: COMMAND_SECONDS_MAX };
  const { exitCode, stdout, stderr, leftOutBytes } = await call("POST", `api/agents/${id}/exec`, { body, signal });
  if (exitCode !== 0) throw new Error(stderr.trim() || `the sandbox's shell ended with status ${exitCode}`);
  if (leftOutBytes) throw new Error("there are too many of them");
  return bytesOf(atob(stdout));
}

/** The entries that the filetree cannot tell apart. A folder's `children` are left empty.
 * @param {string} id @param {string[]} folder @param {AbortSignal} signal
 * @returns {Promise<import("./tree.js").Entry[]>} */
export async function listRaw(id, folder, signal) {
  const wantsAll = folder.some(isAmbiguous);
  const records = decodeExactly(await run(id, LIST, folder, wantsAll ? "*" : "*[! -~]*", signal)).split("/");
  const entries = records.slice(0, -1).map((record) => {
    const [size] = record.split(" ", 1);
    const name = record.slice(size.length + 1);
    return size === "d" ? { name, children: new Map() } : { name, size: Number(size) };
  });
  return entries.filter(({ name }) => wantsAll || isAmbiguous(name));
}

/** @param {string} id @param {string[]} path @param {AbortSignal} signal
 * @param {import("./provider.js").ReadOptions} options */
export async function readRaw(id, path, signal, { bytesMax = Infinity, onProgress } = {}) {
  /** @type {Blob[]} */
  const pieces = [];
  for (let bytes = 0; ; ) {
    const piece = await run(id, READ, path, `${pieces.length * PIECE_MEBIBYTES}`, signal);
    pieces.push(new Blob([piece]));
    bytes += piece.length;
    onProgress?.(bytes);
    if (piece.length < PIECE_MEBIBYTES << 20 || bytes > bytesMax) return new Blob(pieces);
  }
}
