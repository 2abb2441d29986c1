// For each test: a real server, a scripted model, and a page of Chromium that has followed a sign-in link.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { after, test } from "node:test";
import { promisify } from "node:util";
import { chromium } from "playwright-core";
import { startModel } from "./model.js";

export const TOKEN = "token-of-the-owner";
export const PHONE = { viewport: { width: 375, height: 740 }, isMobile: true, hasTouch: true };
export const TEST_MILLISECONDS_MAX = 180_000;
const { TOWLINE_BIN = "", TOWLINE_GITHUB_URL, TOWLINE_GITHUB_API_URL, PATH = "", SCREENSHOTS } = process.env;
// Without the stand-in, a server would look for the tests' repositories on GitHub itself.
assert(TOWLINE_BIN && TOWLINE_GITHUB_URL && TOWLINE_GITHUB_API_URL, "run these by `cargo test --test console -- --ignored`");

/** @param {string[]} names */
export function findProgram(...names) {
  const found = names.flatMap((name) => PATH.split(delimiter).map((folder) => join(folder, name))).find(existsSync);
  assert(found, `${names[0]} is not on PATH`);
  return found;
}

/** The first test that runs launches it. @type {Promise<import("playwright-core").Browser> | undefined} */
let launching;
after(async () => (await launching)?.close());

function launched() {
  const args = ["--disable-gpu", "--disable-quic"];
  return (launching ??= chromium.launch({ executablePath: findProgram("chromium"), args }));
}

class Server {
  url = "http://127.0.0.1:0";
  #log = "";
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;

  /** @param {Record<string, string>} settings */
  constructor(settings) {
    const TOWLINE_DATA = mkdtempSync(join(tmpdir(), "towline-console-"));
    const github = { TOWLINE_GITHUB_URL, TOWLINE_GITHUB_API_URL };
    this.env = { PATH: "/usr/bin:/bin", TOWLINE_TOKEN: TOKEN, TOWLINE_DATA, ...github, ...settings };
  }

  /** On the same port as before, if it has run. */
  async start() {
    const listen = ["serve", "--listen", new URL(this.url).host];
    const child = (this.#process = spawn(TOWLINE_BIN, listen, { env: this.env, stdio: ["ignore", "ignore", "pipe"] }));
    this.url = await new Promise((resolve, reject) => {
      const from = this.#log.length;
      child.once("exit", () => reject(new Error(`the server exited: ${this.#log}`)));
      child.stderr.on("data", (text) => {
        const url = (this.#log += text).slice(from).match(/listening on (\S+),/)?.[1];
        if (url) resolve(url);
      });
    });
  }

  /** @param {NodeJS.Signals} signal */
  async stop(signal) {
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
    assert.doesNotMatch(this.#log, /panicked/);
  }

  async link() {
    return (await promisify(execFile)(TOWLINE_BIN, ["console"], { env: this.env })).stdout.trim();
  }

  /** @param {string} method
   * @param {string} path @param {object | Uint8Array<ArrayBuffer>} [body] @returns {Promise<any>} */
  async api(method, path, body) {
    const sent = body instanceof Uint8Array ? body : JSON.stringify(body);
    const headers = { authorization: `Bearer ${TOKEN}` };
    const response = await fetch(`${this.url}/api${path}`, { method, headers, body: sent });
    const text = await response.text();
    assert(response.ok, text);
    return text && JSON.parse(text);
  }
}

/** @param {Server} server
 * @param {Awaited<ReturnType<typeof startModel>>} model @param {import("playwright-core").Page} page */
function rig(server, model, page) {
  const box = page.getByRole("textbox", { name: "Message", exact: true });
  return {
    server,
    model,
    page,
    box,
    /** @param {string | RegExp} name @param {import("playwright-core").Locator} within */
    press: (name, within = page.locator("body")) => within.getByRole("button", { name, exact: true }).click(),
    /** @param {string | RegExp} text */
    see: (text, where = "main") => page.locator(where).getByText(text).filter({ visible: true }).first().waitFor(),
    /** @param {string} text */
    waiting: (text) => page.locator(".waiting li", { hasText: text }),

    /** Waits until what `selector` finds reads exactly so. @param {string} selector @param {string[]} expected */
    async reads(selector, expected) {
      const matches = (/** @type {[string, string]} */ [selector, expected]) =>
        JSON.stringify([...document.querySelectorAll(selector)].map((it) => it.textContent?.trim())) === expected;
      await page
        .waitForFunction(matches, /** @type {[string, string]} */ ([selector, JSON.stringify(expected)]))
        .catch(async (error) => {
          assert.deepEqual(
            (await page.locator(selector).allTextContents()).map((text) => text.trim()),
            expected,
          );
          throw error;
        });
    },

    /** Starts an agent by the API and shows it. @param {string} task @returns {Promise<string>} its path */
    async open(task, more = {}) {
      const { agent } = await server.api("POST", "/agents", { task, ...more });
      await page.locator(`nav, .start`).first().waitFor({ state: "attached" });
      await page.evaluate((id) => (location.hash = `#/agents/${id}`), agent.id);
      await page.locator(".top .badge").waitFor();
      return `/agents/${agent.id}`;
    },

    /** @param {string} text */
    async say(text, key = "Enter") {
      await box.fill(text);
      await box.press(key);
    },

    /** Lets the next POST to `url` reach the server, and drops its response. @param {string} url */
    loseResponse: (url) => page.route(url, (route) => route.fetch().then(() => route.abort()), { times: 1 }),

    /** Holds back the next request to `url`. Gives it, to be continued, once the page has made it.
     * @param {string} url @param {() => Promise<unknown>} cause makes the page send it
     * @returns {Promise<import("playwright-core").Route>} */
    hold: (url, cause) =>
      new Promise((resolve, reject) => page.route(url, resolve, { times: 1 }).then(cause).catch(reject)),

    /** Makes the page believe that its tab is out of sight, or in sight again. A headless browser hides no tab.
     * @param {boolean} hidden */
    setHidden: (hidden) =>
      page.evaluate((value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
      }, hidden),

    /** @param {string} title */
    titled: (title, tab = page) =>
      tab
        .waitForFunction((title) => document.title === title, title)
        .catch(async () => assert.equal(await tab.title(), title)),

    /** Fails if the page scrolls sideways. */
    async fitsWidth() {
      const wider = (/** @type {Element[]} */ all) =>
        all.filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.outerHTML);
      assert.deepEqual(await page.locator("html, main, .scroller, .input-area, .body, dialog").evaluateAll(wider), []);
    },

    /** Fails if axe-core finds a fault in the page as it is now: light and dark, and at a phone's width. */
    async accessible() {
      const source = readFileSync(new URL(import.meta.resolve("axe-core/axe.min.js")), "utf8");
      if (!(await page.evaluate("'axe' in window"))) await page.evaluate(source);
      const size = page.viewportSize() ?? PHONE.viewport;
      /** @param {"light" | "dark"} colorScheme @param {typeof size} viewport @param {object} options axe's */
      const audit = async (colorScheme, viewport, options = {}) => {
        await page.emulateMedia({ colorScheme });
        await page.setViewportSize(viewport);
        // Listeners to the window's size run with the next frame.
        await page.evaluate(() => new Promise(requestAnimationFrame));
        /** @type {import("axe-core").Result[]} */
        const found = await page.evaluate(`axe.run(${JSON.stringify(options)}).then((it) => it.violations)`);
        const where = `${colorScheme}, ${viewport.width} px`;
        return found.flatMap(({ id, nodes }) => nodes.map((it) => `${where}: ${id}: ${it.html}: ${it.failureSummary}`));
      };
      const faults = [
        ...(await audit("dark", size, { runOnly: ["color-contrast", "link-in-text-block"] })),
        ...(size.width === PHONE.viewport.width ? [] : await audit("light", PHONE.viewport)),
        ...(await audit("light", size)),
      ];
      assert.deepEqual(faults, []);
    },

    /** Saves the page, light and dark, when SCREENSHOTS names a folder. @param {string} name */
    async shoot(name) {
      for (const colorScheme of SCREENSHOTS ? /** @type {const} */ (["dark", "light"]) : []) {
        await page.emulateMedia({ colorScheme });
        await page.screenshot({ path: `${SCREENSHOTS}/${name}-${colorScheme}.png`, animations: "disabled" });
      }
    },
  };
}

/** A server and its model, which end with the test.
 * @param {import("node:test").TestContext} t @param {Record<string, string>} [settings] */
export async function serve(t, settings) {
  const model = await startModel();
  const server = new Server({ OPENAI_BASE_URL: model.url, TOWLINE_MODEL: "openai/scripted", ...settings });
  t.after(async () => {
    model.close();
    await server.stop("SIGTERM");
    rmSync(server.env.TOWLINE_DATA, { recursive: true });
  });
  await server.start();
  return { server, model };
}

/** It also fails on an uncaught error, a breach of the page's policy, or a request to anywhere else.
 * @param {string} name @param {(given: ReturnType<typeof rig>) => Promise<void>} body
 * @param {{settings?: Record<string, string>, device?: import("playwright-core").BrowserContextOptions}} options */
export function check(name, body, { settings, device } = {}) {
  test(name, { timeout: TEST_MILLISECONDS_MAX }, async (t) => {
    // With no GPU, animations take processor time from the tests.
    const screen = { viewport: { width: 1360, height: 860 }, reducedMotion: /** @type {const} */ ("reduce") };
    const context = await (await launched()).newContext({ ...screen, ...device });
    t.after(() => context.close());
    const { server, model } = await serve(t, settings);
    const page = await context.newPage();
    /** @type {string[]} */
    const faults = [];
    page.on("pageerror", (error) => faults.push(`${error.stack}`));
    page.on("console", (message) => /Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => new URL(request.url()).origin === server.url || faults.push(request.url()));
    await page.goto(await server.link());
    await body(rig(server, model, page)).finally(() => assert.deepEqual(faults, []));
  });
}
