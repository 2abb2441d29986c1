// The main paths in Firefox. Playwright needs a patched one, so Puppeteer drives it, over WebDriver BiDi.

import assert from "node:assert/strict";
import { test } from "node:test";
import { TEST_MILLISECONDS_MAX, findProgram, serve } from "./rig.js";

/** @param {import("node:test").TestContext} t */
async function openFirefox(t) {
  const { launch } = await import("puppeteer-core");
  const browser = await launch({
    browser: "firefox",
    executablePath: findProgram("firefox-esr", "firefox"),
    defaultViewport: { width: 1360, height: 860 },
    timeout: TEST_MILLISECONDS_MAX,
    // Puppeteer's profile switches off updates and telemetry, and with no DNS nothing else can call home.
    // Headless, Firefox finds no mouse unless it is told of one: 2 is a fine pointer, and 4 one that hovers.
    extraPrefsFirefox: { "network.dns.disabled": true, "ui.primaryPointerCapabilities": 6 },
  });
  t.after(() => browser.close());
  const page = (await browser.pages())[0];
  /** @param {string} text @param {string} selector */
  const find = (text, selector) =>
    page
      .waitForFunction(
        (text, selector) =>
          [...document.querySelectorAll(selector)].find((it) => it.checkVisibility() && it.textContent?.includes(text)),
        { polling: 50 },
        text,
        selector,
      )
      .catch(async () => assert.fail(`no ${selector} says "${text}" in: ${await page.evaluate("document.body.innerText")}`));
  /** @param {string} text */
  const press = async (text, within = "body") => {
    const found = await find(text, `${within} button:enabled`);
    await /** @type {import("puppeteer-core").ElementHandle} */ (found).click();
  };
  return { page, press, see: (/** @type {string} */ text, where = "main") => find(text, where) };
}

const NAME = "in Firefox an agent is started, steered, reviewed, found again after a restart, and erased";
test(NAME, { timeout: TEST_MILLISECONDS_MAX }, async (t) => {
  const { page, press, see } = await openFirefox(t);
  const { server, model } = await serve(t);
  /** @type {unknown[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error));
  await page.goto(await server.link());
  await see("No agents yet", "nav");
  await page.type(".start textarea", "Write a note\n");
  const first = (await model.next()).text("**Writing** it");
  await see("Writing", ".prose strong");
  await page.type(".composer textarea", "Be brief\n");
  await see("Be brief", ".waiting li:has(.steer)");
  first.tool("bash", { command: "(echo concise; seq 2) > note" }).end();
  const second = await model.next();
  assert.match(`${second.heard.at(-1)}`, /Be brief/);
  second.text("Written").end();
  await see("Done", "nav .badge");

  await press("Changes", ".top");
  await see("concise", ".pane .added");
  await page.hover('.gutter[data-new="1"]');
  await page.mouse.down();
  await page.hover('.gutter[data-new="3"]');
  await page.mouse.up();
  await page.keyboard.type("Shorter\n");
  await see("On new lines 1–3", ".line-comment:has(p)");
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/firefox.png` });
  await press("Files", ".top");
  await press("note", ".tree");
  await see("concise", ".pane .line");
  await press("Checkpoints", ".top");
  await see("Checkpoints, newest first");

  await page.type(".composer textarea", "A draft");
  await server.stop("SIGKILL");
  await see("cannot be reached", "#trouble");
  await server.start();
  await page.waitForSelector("#trouble:empty");
  await page.reload();
  await see("Written");
  assert.equal(await page.$eval(".composer textarea", (box) => box.value), "A draft");

  await page.type("search input", "nothing");
  await see("No agent matches", "nav");
  await press("More", ".top");
  await press("Erase…");
  await press("Erase", "dialog");
  await see("What should an agent do?");
  await press("Sign out");
  await see("Or paste your token");
  assert.deepEqual(faults, []);
});
