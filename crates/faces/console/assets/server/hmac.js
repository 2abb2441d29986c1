// HMAC-SHA-256 (RFC 2104, FIPS 180-4). A page on plain HTTP has no WebCrypto, unless it is on loopback.

const BLOCK_BYTES = 64;

/** @type {number[]} */
const PRIMES = [];
for (let number = 2; PRIMES.length < 64; number++) if (PRIMES.every((prime) => number % prime)) PRIMES.push(number);

/** The first 32 bits after the point. @param {number} root */
const fraction = (root) => ((root % 1) * 2 ** 32) >>> 0;
const INITIAL = PRIMES.slice(0, 8).map((prime) => fraction(Math.sqrt(prime)));
const ROUND_CONSTANTS = PRIMES.map((prime) => fraction(Math.cbrt(prime)));

/** @param {number} word @param {number} bits */
const rotate = (word, bits) => (word >>> bits) | (word << (32 - bits));

/** @param {number[]} bytes */
function sha256(bytes) {
  const padded = new Uint8Array(Math.ceil((bytes.length + 9) / BLOCK_BYTES) * BLOCK_BYTES);
  const view = new DataView(padded.buffer);
  padded.set([...bytes, 0x80]);
  view.setBigUint64(padded.length - 8, BigInt(bytes.length * 8));
  let state = INITIAL;
  for (let start = 0; start < padded.length; start += BLOCK_BYTES) {
    const words = Array.from({ length: 16 }, (_, index) => view.getUint32(start + 4 * index));
    for (let index = 16; index < 64; index++) {
      const early = words[index - 15];
      const late = words[index - 2];
      const sigma0 = rotate(early, 7) ^ rotate(early, 18) ^ (early >>> 3);
      const sigma1 = rotate(late, 17) ^ rotate(late, 19) ^ (late >>> 10);
      words.push((words[index - 16] + sigma0 + words[index - 7] + sigma1) | 0);
    }
    let working = state;
    for (const [index, word] of words.entries()) {
      const [a, b, c, d, e, f, g, h] = working;
      const choice = (e & f) ^ (~e & g);
      const majority = (a & b) ^ (a & c) ^ (b & c);
      const first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + choice + ROUND_CONSTANTS[index] + word;
      const second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + majority;
      working = [(first + second) | 0, a, b, c, (d + first) | 0, e, f, g];
    }
    state = state.map((word, index) => (word + working[index]) | 0);
  }
  return state.flatMap((word) => [24, 16, 8, 0].map((shift) => (word >>> shift) & 0xff));
}

/** In base64. @param {string} secret @param {string} text */
export function hmac(secret, text) {
  const given = [...new TextEncoder().encode(secret)];
  const key = given.length > BLOCK_BYTES ? sha256(given) : given;
  const pad = (/** @type {number} */ mask) => Array.from({ length: BLOCK_BYTES }, (_, at) => (key[at] ?? 0) ^ mask);
  const inner = sha256([...pad(0x36), ...new TextEncoder().encode(text)]);
  return btoa(String.fromCharCode(...sha256([...pad(0x5c), ...inner])));
}
