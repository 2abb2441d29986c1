// A browser's session: how it begins and ends, and what the next holder of the port gets of it.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { hmac } from "../../crates/faces/console/assets/server/hmac.js";
import { TOKEN, check } from "./rig.js";

const SIGNED_IN = "What should an agent do?";

/** Another program on the stopped server's port.
 * @param {string} url @param {import("node:http").RequestListener} answer */
async function takePort(url, answer) {
  const other = createServer(answer).listen(Number(new URL(url).port), "127.0.0.1");
  await once(other, "listening");
  return () => new Promise((closed) => other.close(closed).closeAllConnections());
}

/** @param {import("playwright-core").Page} page */
const stored = (page) => page.evaluate(() => JSON.stringify(localStorage));

test("the page's HMAC is that of OpenSSL", () => {
  for (let length = 0; length < 200; length++) {
    const secret = "k".repeat(length);
    const text = `é${"t".repeat(length)}`;
    assert.equal(hmac(secret, text), createHmac("sha256", secret).update(text).digest("base64"));
  }
});

check("a session outlasts a restart, and what the page sends meanwhile is of no use", async ({ server, page, see }) => {
  await see(SIGNED_IN);
  const [listing] = await Promise.all([page.waitForRequest(/api\/agents/), page.reload()]);
  const ticket = listing.headers().authorization;
  const status = async () => (await fetch(`${server.url}/api/agents`, { headers: { authorization: ticket } })).status;
  assert.equal(await status(), 200);
  const { secret } = JSON.parse(await page.evaluate(() => localStorage.session));
  await server.stop("SIGKILL");

  let heard = "";
  const release = await takePort(server.url, (request, response) => {
    heard += `${request.url} ${request.rawHeaders}\n`;
    request.on("data", (bytes) => (heard += bytes));
    response.statusCode = request.url === "/console/resume" ? 200 : 401;
    response.end('{"run": "guessed", "proof": "guessed"}');
  });
  for (let times = 0; times < 2; times++) await page.waitForResponse(/console\/resume/);
  await release();
  for (const hidden of [secret, TOKEN, "guessed"]) assert(!heard.includes(hidden), heard);

  await server.start();
  assert.equal(await status(), 401);
  await server.api("POST", "/agents", { task: "true", model: "shell", title: "Afterwards" });
  await see("Afterwards", "nav");
  await page.reload();
  await see("Afterwards", "nav");
});

check("a token is exchanged and not kept, whether pasted or left by an earlier release", async (rig) => {
  const { server, page, press, see } = rig;
  await see(SIGNED_IN);
  const session = await page.evaluate(() => localStorage.session);
  await press("Sign out");
  await see("Or paste your token");
  assert.equal(await stored(page), "{}");
  await page.evaluate((session) => (localStorage.session = session), session);
  await page.reload();
  await see("was signed out");

  await page.getByLabel("Or paste your token").fill(TOKEN);
  await press("Sign in");
  await see(SIGNED_IN);
  assert(!(await stored(page)).includes(TOKEN));
  await server.api("DELETE", "/account/sessions");
  await see("was signed out");

  await page.evaluate((token) => (localStorage.token = token), TOKEN);
  await page.reload();
  await see("No agents yet", "nav");
  assert(!(await stored(page)).includes(TOKEN));
});

check("a service worker that another program has left on the origin is removed", async ({ server, page, see }) => {
  await see(SIGNED_IN);
  await server.stop("SIGTERM");
  const release = await takePort(server.url, (request, response) => {
    response.setHeader("content-type", request.url === "/worker.js" ? "text/javascript" : "text/html");
    response.end();
  });
  await page.reload();
  await page.evaluate(async () => {
    await navigator.serviceWorker.register("/worker.js");
    await navigator.serviceWorker.ready;
  });
  await release();
  await server.start();
  // A browser looks for an update by itself, soon after each navigation.
  await page.evaluate(async () => {
    await (await navigator.serviceWorker.ready).update().catch(() => {});
    while ((await navigator.serviceWorker.getRegistrations()).length) await new Promise(requestAnimationFrame);
  });
});
