// The list of agents: who needs the user, finding one, and staying up to date with no polling.

import assert from "node:assert/strict";
import { check } from "./rig.js";

const TITLES = "nav .title";

/** @typedef {Parameters<Parameters<typeof check>[1]>[0]} Rig */

/** Runs a command as an agent's whole turn. @param {Rig["server"]} server @param {string} title @param {string} task
 * @returns {Promise<Agent>} */
async function finished(server, title, task = "true", more = {}) {
  const { agent } = await server.api("POST", "/agents", { task, title, model: "shell", ...more });
  return (await server.api("GET", `/agents/${agent.id}/result?wait=60`)).agent;
}

check("agents that need the user come first, and are searched, filtered, renamed and archived", async (rig) => {
  const { server, model, page, press, reads, see, titled, shoot, accessible } = rig;
  await server.api("POST", "/agents", { task: "Choose a colour", title: "Asker" });
  (await model.next()).tool("ask", { question: "Red or blue?" }).end();
  await finished(server, "Broken", "true", { setup: "exit 3" });
  const shop = await finished(server, "Shop", "echo zebra > README", { repository: "acme/shop" });
  const quiet = await finished(server, "Quiet");
  await server.api("PATCH", `/agents/${quiet.id}`, { seen: quiet.updatedAt });
  await reads(`nav h2, ${TITLES}`, ["Needs you · 3", "Asker", "Broken", "Shop", "Others", "Quiet"]);
  await titled("(3) Towline");
  await reads("nav .work", ["1 file+1−1"]);
  await see("acme/shop", "nav");
  await shoot("list");
  await accessible();

  const search = page.getByRole("searchbox");
  await search.fill(" ZEB ");
  await reads(TITLES, ["Shop"]);
  await search.fill("?!");
  await see("A search takes", "nav");
  await search.fill("");
  await page.getByLabel("Which agents").selectOption("Failed");
  await reads(TITLES, ["Broken"]);
  await page.getByLabel("From where").selectOption("acme/shop");
  await see("No agent matches", "nav");
  await page.getByLabel("Which agents").selectOption("All");
  await reads(TITLES, ["Shop"]);
  await page.getByLabel("From where").selectOption("");

  await page.goto(`${server.url}/#/agents/${shop.id.slice(0, 8).toUpperCase()}`);
  await titled("(2) Done · Shop");
  assert.equal(page.url(), `${server.url}/#/agents/${shop.id}`);
  await reads(TITLES, ["Asker", "Broken", "Shop", "Quiet"]);
  await shoot("list-agent");
  await accessible();
  await press("More");
  await press("Rename…");
  await accessible();
  await page.getByLabel("Title").fill("<b>Store</b>");
  await press("Rename");
  await reads(`.top h1, nav [aria-current] .title`, ["<b>Store</b>", "<b>Store</b>"]);
  await press("More");
  await press("Archive");
  await reads(TITLES, ["Asker", "Broken", "Quiet"]);
  await page.getByLabel("Which agents").selectOption("Archived");
  await reads(TITLES, ["<b>Store</b>"]);
  await press("More");
  await press("Unarchive");
  await see("No agent matches", "nav");

  await page.goto(`${server.url}/#/agents/xyz`);
  await see("No agent's id begins with xyz");
});

check("a tab that is out of sight tells of a turn's end, which is seen only when the tab is", async (rig) => {
  const { server, model, page, open, press, see, titled, setHidden } = rig;
  // A headless browser shows no notifications, so the page's are recorded.
  await page.evaluate(`window.shown = new Set();
    window.Notification = class extends EventTarget {
      static permission = "default";
      static requestPermission = async () => (this.permission = "granted");
      constructor(title) { super(); shown.add(Object.assign(this, { title })); }
      close() { shown.delete(this); }
    }`);
  const notified = () => page.evaluate("[...shown].map((it) => it.title)");
  await press("Notify me");
  await see("Stop notifying", ".list");
  const path = await open("Begin");
  const call = await model.next();
  await titled("Working · Begin");
  await setHidden(true);
  call.text("Finished").end();
  await titled("(1) Done · Begin");
  assert.deepEqual(await notified(), ["Done · Begin"]);
  assert.equal((await server.api("GET", path)).agent.attention, "unseen");
  await setHidden(false);
  await titled("Done · Begin");
  assert.deepEqual(await notified(), []);
  assert.equal((await server.api("GET", path)).agent.attention, undefined);
});

check("an idle console makes no request, and one that hangs is told of and freezes nothing", async (rig) => {
  const { server, page, open, reads, see, titled, hold } = rig;
  await page.clock.install();
  await page.reload();
  const path = await open("true", { model: "shell", title: "Idle" });
  await see("Done");
  await server.api("GET", `${path}/result?wait=60`);
  await titled("Done · Idle");

  /** @type {string[]} */
  const requests = [];
  page.on("request", (request) => requests.push(request.url()));
  // Each stretch is shorter than the silence after which a stream counts as dead. The rename ends that silence, as the
  // server's keep-alives do in real time. The first stretch lets the page finish opening.
  for (const title of ["One", "Two", "Three", "Four"]) {
    await page.clock.runFor(40_000);
    await server.api("PATCH", path, { title });
    await reads(`${TITLES}, .top h1`, [title, title]);
    if (title === "One") requests.length = 0;
  }
  assert.deepEqual(requests, []);

  await hold("**/api/agents?limit=*", () => page.reload());
  await finished(server, "Meanwhile");
  await reads("nav a:has(.dot) :is(.title, .badge)", ["Meanwhile", "Done"]);
  const again = await hold("**/api/agents?limit=*", () => page.clock.runFor(21_000));
  await see("has not answered in 20 s", "#trouble");
  await again.continue();
  await reads("#trouble", [""]);

  await server.stop("SIGKILL");
  await see("cannot be reached", "#trouble");
  await page.getByRole("link", { name: "Meanwhile" }).click();
  await titled("(1) Offline · Meanwhile");
  await reads(".top h1", ["Meanwhile"]);
  await server.start();
  await titled("Done · Meanwhile");
});

check("more tabs than the browser has connections all stay up to date, whichever is closed", async (rig) => {
  const { server, page, see, titled } = rig;
  await see("No agents yet", "nav");
  const tabs = [page];
  while (tabs.length < 7) {
    const tab = await page.context().newPage();
    await tab.goto(server.url);
    await tab.getByText("No agents yet").waitFor();
    tabs.push(tab);
  }
  await finished(server, "First");
  for (const tab of tabs) await titled("(1) Towline", tab);
  await tabs.pop()?.close();
  await finished(server, "Second");
  for (const tab of tabs) await titled("(2) Towline", tab);
  await server.api("DELETE", "/account/sessions");
  for (const tab of tabs) await tab.getByText("was signed out").waitFor();
});

check("among 10,000 agents the list reads a page, scrolls to the open one, and follows the keys", async (rig) => {
  const { server, page, box, press, reads, titled } = rig;
  const real = await finished(server, "The oldest");
  // Making so many takes minutes, so the server's lists are padded with copies of this one. Every fifth is unseen.
  const copies = Array.from({ length: 10_000 }, (_, place) => ({
    ...real,
    id: `${place}`.padStart(36, "0"),
    title: `Copy ${place}`,
    createdAt: real.createdAt + 10_000 - place,
    attention: place % 5 ? undefined : "unseen",
  }));
  const address = `${server.url}/#/agents/${real.id}`;
  await page.goto(address);
  await titled("Done · The oldest");
  // This page's own list may still be on its way, and must not be counted.
  await page.goto("about:blank");
  let given = 0;
  await page.route(/api\/agents\?(?!prefix)/, (route) => {
    const query = new URL(route.request().url()).searchParams;
    const all = copies.filter(({ attention }) => attention || !query.has("attention"));
    const from = Number(query.get("after"));
    const agents = all.slice(from, from + Number(query.get("limit")));
    given += agents.length;
    return route.fulfill({ json: { agents, next: `${from + agents.length}` } });
  });
  await page.goto(address);
  await titled("(100+) Done · The oldest");
  assert.equal(given, 200);
  assert.equal(await page.locator("nav a").count(), 181);
  const row = await page.locator("nav [aria-current]").boundingBox();
  assert(row && row.y > 0 && row.y + row.height < 860, JSON.stringify(row));

  await box.press("Control+k");
  for (const [key, title] of [
    ["ArrowDown", "Copy 0"],
    ["ArrowDown", "Copy 5"],
    ["End", "The oldest"],
    ["ArrowUp", "Copy 99"],
    ["Home", "Copy 0"],
  ]) {
    await page.keyboard.press(key);
    await reads("nav a:focus .title", [title]);
  }
  await page.keyboard.press("Tab");
  await reads("nav :focus", ["Show older"]);
  await press("Show older");
  await titled("(200+) Done · The oldest");
});
