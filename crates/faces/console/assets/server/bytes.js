// Text that need not be UTF-8, such as a file's name. Each stray byte is kept as a lone surrogate, U+DC80 to U+DCFF, so
// that different names stay different.

import { escapeName } from "../ui/format.js";

const STRAY_BASE = 0xdc00;
const strict = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
const lenient = new TextDecoder("utf-8", { ignoreBOM: true });

/** In a string with a character for each byte: a well-formed sequence of UTF-8, or else one byte that is not ASCII. */
const SEQUENCE = new RegExp(
  [
    /[\xc2-\xdf][\x80-\xbf]/,
    /(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]/,
    /(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2}/,
    /[\x80-\xff]/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "g",
);
/** How many arguments one call is given. */
const CALL_BYTES = 8192;

/** @param {string} binary with a character for each byte, as from `atob` */
export function bytesOf(binary) {
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

/** @param {Uint8Array} bytes */
export function decodeExactly(bytes) {
  try {
    return strict.decode(bytes);
  } catch {
    let binary = "";
    for (let at = 0; at < bytes.length; at += CALL_BYTES) {
      binary += String.fromCharCode(...bytes.subarray(at, at + CALL_BYTES));
    }
    return binary.replace(SEQUENCE, (found) =>
      found.length > 1 ? strict.decode(bytesOf(found)) : String.fromCharCode(STRAY_BASE + found.charCodeAt(0)),
    );
  }
}

/** @param {string} text */
export function encodeExactly(text) {
  const encoder = new TextEncoder();
  return Uint8Array.from([...text].flatMap((it) => (it.isWellFormed() ? [...encoder.encode(it)] : [strayByte(it)])));
}

/** @param {string} surrogate */
export function strayByte(surrogate) {
  return surrogate.charCodeAt(0) - STRAY_BASE;
}

/** The name as the filetree and the diffstat give it, with U+FFFD for what is not UTF-8. @param {string} name */
export function lossy(name) {
  return name.isWellFormed() ? name : lenient.decode(encodeExactly(name));
}

/** Whether other names may have the same lossy form. @param {string} name */
export function isAmbiguous(name) {
  return /[\ufffd\p{Cs}]/u.test(name);
}

/** @param {string} name */
export function showName(name) {
  return escapeName(name).replace(/\p{Cs}/gu, (it) => `\\x${strayByte(it).toString(16)}`);
}
