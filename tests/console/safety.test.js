// What users, models and files say stays text, and the sign-in serves only the console's own page.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { listen } from "./model.js";
import { check } from "./rig.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const ACTIVE = "main :is(img, script, iframe, object, form, style, [onerror], [style]), nav img";

check("hostile Markdown stays text", async ({ server, model, page, open, reads, see }) => {
  await open(MARKUP);
  const link = `${server.url}/healthz`;
  const markdown = `${MARKUP}\n\n<script>alert(1)</script>\n\n[run](javascript:alert(1)) ![pixel](${link}) [out](#sign-in=0)`;
  (await model.next())
    .text(markdown)
    .tool("bash", { command: `echo '${MARKUP}'` })
    .end();
  (await model.next()).refuse(400, MARKUP);
  await see("Failed");
  await reads(".prose p", [MARKUP, "<script>alert(1)</script>", "run Image: pixel out"]);
  await reads("h1, article.user p, .output", [MARKUP, MARKUP, MARKUP]);
  await reads(".prose a[href]", ["Image: pixel"]);
  await reads(ACTIVE, []);
  const injection = () => new Range().createContextualFragment("<b></b>").childNodes.length;
  const other = await page.context().newPage();
  await other.goto(server.url);
  await assert.rejects(other.evaluate(injection), /TrustedHTML/);
});

check("hostile file names and contents stay text", async ({ page, open, press, reads, see }) => {
  const names = `'${MARKUP}.html' "$(printf 'a\\nb')" "$(printf 'c\\342\\200\\256gnp.sh')" __proto__`;
  await open(`for name in ${names}; do echo '${MARKUP}' > "$name"; done`, { model: "shell" });
  await see("Done");
  const [markup, proto, ...rest] = [`${MARKUP}.html`, "__proto__", "a\\u{a}b", "c\\u{202e}gnp.sh"];
  await press("Changes");
  await reads(".change summary code", [markup, proto, ...rest]);
  await reads(".change .added", Array(4).fill(MARKUP));
  await press("Files");
  await reads(".tree button > span", [proto, markup, ...rest]);
  await press(/\.html/);
  await reads(".pane .line", [MARKUP]);
  await reads(ACTIVE, []);

  // Opening a download's address must save it again, and not show it in the console's origin.
  const [download] = await Promise.all([page.waitForEvent("download"), press("Download")]);
  await Promise.all([page.waitForEvent("download"), page.evaluate((url) => location.assign(url), download.url())]);
});

check("a link signs in once, and leaves nothing that another site can use", async (rig) => {
  const { server, page, press, see, shoot } = rig;
  await see("What should an agent do?");
  assert.equal(page.url(), `${server.url}/#/`);
  assert.deepEqual(await page.context().cookies(), []);

  const site = createServer((_, response) => response.end());
  const stranger = await page.context().newPage();
  await stranger.goto(await listen(site)).finally(() => site.close());
  const answer = stranger.waitForResponse(`${server.url}/api/agents`);
  const tried = await stranger.evaluate(async (url) => {
    await fetch(`${url}/api/agents`, {
      method: "POST",
      mode: "no-cors",
      credentials: "include",
      body: '{"task":"true"}',
    });
    const socket = new WebSocket(`${url.replace("http", "ws")}/provider`);
    const version = new Uint8Array([1, 0, 0, 0, 0, 0, 0, 0, 0, 12]);
    socket.onopen = () => socket.send(version);
    const first = await new Promise(
      (resolve) => (socket.onmessage = socket.onclose = (/** @type {Event} */ { type }) => resolve(type)),
    );
    return { first, stored: localStorage.length };
  }, server.url);
  assert.deepEqual({ ...tried, status: (await answer).status() }, { first: "close", stored: 0, status: 401 });
  await stranger.close();

  const link = await server.link();
  for (const expected of ["What should an agent do?", "has been used"]) {
    await press("Sign out");
    await see("Or paste your token");
    await page.goto(link);
    await see(expected);
  }
  await shoot("sign-in");

  const { account, token } = await server.api("POST", "/accounts", { name: "guest" });
  await page.getByLabel("Or paste your token").fill(` ${token} `);
  await press("Sign in");
  await see("What should an agent do?");
  await server.api("DELETE", `/accounts/${account.id}`);
  await see("Or paste your token");
});
