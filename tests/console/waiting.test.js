// Messages that are on their way, waiting or missed: each is shown once, in its place, and only it is acted on.

import assert from "node:assert/strict";
import { PHONE, check } from "./rig.js";

const STACK = ".waiting li :is(.tag, p)";

check("a double click acts on one waiting message, and they are listed as they will be heard", async (rig) => {
  const { server, model, page, open, press, reads } = rig;
  const agent = await open("Begin");
  const call = (await model.next()).text("One");
  await reads(".prose", ["One"]);
  for (const text of "abcde") await server.api("POST", `${agent}/messages`, { text, delivery: "queue" });
  await reads(".waiting p", [..."abcde"]);
  /** The list has changed by the time of the second click. @param {string} name @param {number} place
   * @param {string} after */
  const clickTwice = async (name, place, after) => {
    await page.locator(".waiting li").nth(place).getByRole("button", { name }).click();
    await reads(".waiting p", [...after]);
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
  };
  await clickTwice("Withdraw", 2, "abde");
  await clickTwice("Send now", 2, "dabe");

  // An editor keeps the focus while its message moves.
  await press("Edit", page.locator(".waiting li").last());
  const { messages } = await server.api("GET", `${agent}/tail`);
  await server.api("PATCH", `${agent}/messages/${messages.at(-1).id}`, { delivery: "steer" });
  await reads(".waiting .tag", ["Next step", "Editing", "Queued", "Queued"]);
  await page.keyboard.type("!\n");
  await reads(STACK, ["Next step", "d", "Next step", "e!", "Queued", "a", "Queued", "b"]);
  call.end();
  assert.deepEqual((await model.next()).heard, ["Begin", "d\n\ne!"]);
});

check("a message that is still being sent can be withdrawn or edited, wherever it has got to", async (rig) => {
  const { model, page, box, open, say, press, waiting, reads, see, hold, shoot } = rig;
  await open("Begin");
  const call = (await model.next()).text("One");
  await see("One");
  await hold("**/messages", () => say("hung", "Alt+Enter"));
  await say("behind it", "Alt+Enter");
  await reads(STACK, ["Sending", "hung", "Sending", "behind it"]);
  await shoot("sending");
  await press("Withdraw", waiting("hung"));
  await reads(STACK, ["Queued", "behind it"]);

  // It reaches the server, but neither an answer nor the stream says so.
  await page.route("**/events?*", (route) => route.abort());
  await page.reload();
  await page.route("**/messages", (route) => route.fetch().then(() => route.abort()));
  await say("arrived", "Alt+Enter");
  await see("Trying again", ".waiting");
  await press("Edit", waiting("arrived"));
  assert.equal(await box.inputValue(), "arrived");
  await reads(STACK, ["Queued", "behind it"]);
  call.end();
  (await model.next()).text("Two").end();

  await say("too late");
  (await model.next()).text("Three").end();
  await press("Withdraw", waiting("too late"));
  await see("the agent has already taken it", "#toasts");
  await page.unroute("**/events?*");
  await reads("article p", ["Begin", "One", "behind it", "Two", "too late", "Three"]);
  await reads(STACK, []);
});

check("a stop misses what was sent to a starting agent, and Resume sends it after the task", async (rig) => {
  const { server, page, box, open, say, reads, see, hold, shoot } = rig;
  const agent = await open("echo task", { model: "shell", upload: true });
  await see("Preparing the sandbox");
  await say("echo early");
  await reads(STACK, ["Queued", "echo task", "Next step", "echo early"]);
  await shoot("starting");
  const late = await hold("**/messages", () => say("echo late", "Alt+Enter"));
  const hasFocus = () => box.evaluate((it) => it === document.activeElement);
  await page.getByRole("button", { name: "Stop" }).press("Enter");
  await see("2 messages did not reach the agent");
  assert(await hasFocus());
  await late.continue();
  await reads(STACK, ["Missed", "echo task", "Missed", "echo early", "Missed", "echo late"]);
  await see("3 messages did not reach the agent");

  await page.getByRole("button", { name: "Resume" }).press("Enter");
  await see("Preparing the sandbox");
  assert(await hasFocus());
  await server.api("PUT", `${agent}/workspace`, new Uint8Array(1024));
  await reads("article.user p", ["echo task", "echo early", "echo late"]);
});

check("an old missed message outlives a reload, and is not counted for Resume", async (rig) => {
  const { server, model, page, open, say, press, waiting, reads, see, shoot, accessible } = rig;
  const agent = await open("Begin");
  await model.next();
  await say("old", "Alt+Enter");
  await reads(STACK, ["Queued", "old"]);
  await press("Stop");
  await reads(STACK, ["Missed", "old"]);
  await say("Something else");
  await model.next();
  for (let sent = 0; sent < 50; sent++) {
    const { messageId } = await server.api("POST", `${agent}/messages`, { text: "filler", delivery: "queue" });
    await server.api("DELETE", `${agent}/messages/${messageId}`);
  }
  await say("new", "Alt+Enter");
  await reads(STACK, ["Queued", "new", "Missed", "old"]);
  await press("Stop");
  await see("Stopped.", ".banner");
  const earlier = await rig.hold("**/tail?before=*", () => page.reload());
  await reads(STACK, ["Missed", "old", "Missed", "new"]);
  await see("1 message did not reach the agent");
  await waiting("old").getByText("Resume leaves it").waitFor();
  await earlier.continue();
  await reads("article.user p", ["Begin", "Something else"]);
  await shoot("missed");
  await accessible();
  await press("Resume");
  assert.match((await model.next()).heard.at(-1) ?? "", /new$/);
  await reads(STACK, ["Missed", "old"]);
});

check("an agent that is opened during an outage says so, and a message to it is shown once", async (rig) => {
  const { server, page, say, reads, see, hold, shoot } = rig;
  const { agent } = await server.api("POST", "/agents", { task: "echo first", model: "shell" });
  await see("Done", ".list");
  await server.stop("SIGKILL");
  await page.locator(`nav a[href$="${agent.id}"]`).click();
  await see("Reconnecting", ".banner");
  await see("Opening the conversation");
  await say("echo second");
  await see("Trying again", ".waiting");
  await shoot("outage");

  // The message is taken and answered while the transcript is still on its way.
  const tail = await hold("**/tail", () => server.start());
  await reads(STACK, ["Next step", "echo second"]);
  await server.api("GET", `/agents/${agent.id}/result?wait=120`);
  await tail.continue();
  await reads("article.user p, .tool .output", ["echo first", "first", "echo second", "second"]);
  await reads(".waiting li, .banner p", []);
});

check("each tab keeps its own draft, and one that is sent is offered in none", async (rig) => {
  const { page, box, open, reads, see } = rig;
  await open("true", { model: "shell" });
  await see("Done");
  await box.fill("echo first tab");
  const other = await page.context().newPage();
  const otherBox = other.getByRole("textbox", { name: "Message", exact: true });
  await other.goto(page.url());
  assert.equal(await otherBox.inputValue(), "echo first tab");
  await otherBox.fill("echo second tab");
  await otherBox.press("Enter");
  await reads(".tool .output", ["second tab"]);
  await page.reload();
  assert.equal(await box.inputValue(), "echo first tab");

  await other.reload();
  assert.equal(await otherBox.inputValue(), "echo first tab");
  await otherBox.press("Enter");
  await page.waitForFunction(() => document.querySelector("textarea")?.value === "");
  await page.reload();
  await reads(".tool .output", ["second tab", "first tab"]);
  assert.equal(await box.inputValue(), "");
});

check("the drafts of two closed tabs are both kept, as is one from release 0.1.0", async (rig) => {
  const { page, box, open, press, reads, see } = rig;
  const id = (await open("true", { model: "shell" })).split("/").at(-1);
  await see("Done", ".top");
  const address = page.url();
  await page.evaluate((id) => localStorage.setItem(`draft:${id}`, "echo old"), id);
  await page.goto("about:blank");
  const tabs = [await page.context().newPage(), await page.context().newPage()];
  const boxes = tabs.map((tab) => tab.getByRole("textbox", { name: "Message", exact: true }));
  for (const [place, tab] of tabs.entries()) {
    await tab.goto(address);
    assert.equal(await boxes[place].inputValue(), "echo old");
  }
  await boxes[0].fill("echo first");
  await tabs[1].getByRole("button", { name: "Other draft: echo first" }).waitFor();
  await boxes[1].fill("echo second");
  await tabs[0].getByRole("button", { name: "Other draft: echo second" }).waitFor();
  for (const tab of tabs) await tab.close();

  await page.goto(address);
  await reads(".other-drafts button", ["Other draft: echo first"]);
  assert.equal(await box.inputValue(), "echo second");
  await press("Other draft: echo first");
  await box.press("Enter");
  await reads(".tool .output", ["first"]);
  await press("Other draft: echo second");
  await reads(".other-drafts button", []);
  assert.equal(await box.inputValue(), "echo second");
});

check(
  "waiting messages leave a phone room to read and to edit",
  async ({ server, model, page, box, open, press, reads, see, shoot, fitsWidth }) => {
    const agent = await open("Begin");
    const steps = [{ text: "Read the code", status: "in_progress" }];
    (await model.next()).tool("plan", { steps }).end();
    (await model.next()).text("Reading it now.");
    const text = "Then look at the other callers, and add a test for each of them that has none.";
    for (let sent = 0; sent < 8; sent++) await server.api("POST", `${agent}/messages`, { text, delivery: "queue" });
    await reads(".waiting p", Array(8).fill(text));
    await see("Reading it now.");
    const sizeOf = async (/** @type {string} */ selector) => (await page.locator(selector).boundingBox()) ?? assert.fail();
    await press("Edit", page.locator(".waiting li").first());
    await shoot("phone-editing");
    assert((await sizeOf(".waiting textarea")).width > 300);
    await box.fill("A long draft.\n".repeat(30));
    await shoot("phone-crowded");
    assert((await sizeOf(".transcript")).height > 240);
    const composer = await sizeOf(".composer");
    assert(composer.y + composer.height <= PHONE.viewport.height);
    await fitsWidth();
    await press("Stop");
    await see("8 messages did not reach the agent");
    assert((await sizeOf(".transcript")).height > 240);
  },
  { device: PHONE },
);
