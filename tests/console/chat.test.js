// Starting an agent, and talking to it while it works.

import assert from "node:assert/strict";
import { check } from "./rig.js";

const STACK = ".waiting li :is(.tag, p)";

check("an agent is started and talked to by the keyboard alone", async ({ page, see, reads, shoot }) => {
  await see("No agents yet", ".list");
  await shoot("empty");
  await page.keyboard.type("echo first");
  for (const key of ["Tab", "Tab", "Tab"]) await page.keyboard.press(key);
  await page.keyboard.type("nonsense\n");
  await page.getByRole("alert").getByText("nonsense").waitFor();
  await page.keyboard.press("ControlOrMeta+A");
  await page.keyboard.type("shell\n");
  await reads(".tool .output", ["first"]);
  await see("Done", ".list");
  await page.keyboard.press("Shift+Tab");
  await page.keyboard.type("/echo a/b; exit 3\n");
  await reads(".tool .output", ["first", "a/b"]);
  await see(/^exit 3 · [\d.]+ m?s$/);
});

check("messages wait, are edited and withdrawn, and enter at their true place", async (rig) => {
  const { model, page, open, say, press, waiting, reads, see, shoot } = rig;
  await open("Begin");
  const first = (await model.next()).text("One");
  await see("One");
  for (const text of ["later", "unwanted", "urgent"]) await say(text, "Alt+Enter");
  await say("steered");
  await reads(STACK, ["Next step", "steered", "Queued", "later", "Queued", "unwanted", "Queued", "urgent"]);
  await shoot("waiting");
  await press("Withdraw", waiting("unwanted"));
  await press("Send now", waiting("urgent"));
  await press("Edit", waiting("later"));
  await page.keyboard.type(" still\n");
  await reads(STACK, ["Next step", "urgent", "Next step", "steered", "Queued", "later still"]);

  first.end();
  const second = await model.next();
  assert.deepEqual(second.heard, ["Begin", "urgent\n\nsteered"]);
  second.text("Two").end();
  (await model.next()).text("Three").end();
  const conversation = ["Begin", "One", "urgent", "steered", "Two", "later still", "Three"];
  await reads("article p", conversation);
  await reads(STACK, []);
  await see("12.6K tokens");
  await see("cost unknown", ".list");
  await page.reload();
  await reads("article p", conversation);
});

check("an edit that comes too late is not lost", async ({ model, page, box, open, say, press, waiting, see }) => {
  await open("Begin");
  const call = (await model.next()).text("One");
  await say("next", "Alt+Enter");
  await press("Edit", waiting("next"));
  await page.keyboard.type(" thing");
  call.end();
  await see("could no longer be changed", "#toasts");
  assert.equal(await box.inputValue(), "next thing");
});

check("a stop misses what waits, and resume puts it back", async ({ model, open, say, press, reads, see, shoot }) => {
  await open("Begin");
  (await model.next()).text("One");
  await see("One");
  await say("next", "Alt+Enter");
  await reads(STACK, ["Queued", "next"]);
  await press("Stop");
  await reads(STACK, ["Missed", "next"]);
  await see("1 message did not reach the agent");
  await shoot("stopped");
  await press("Resume");
  (await model.next()).text("Two").end();
  await reads("article p", ["Begin", "One", "Stopped.", "next", "Two"]);
});

check("a retry takes its words back, and a failure is told", async ({ model, open, press, reads, see, shoot }) => {
  await open("Begin");
  const dropped = (await model.next()).text("Half a thou");
  await see("Half a thou");
  dropped.cut();
  (await model.next()).refuse(401, "Incorrect API key provided");
  await see("trying again", ".transcript");
  await see("Incorrect API key", ".transcript");
  await see("The model could not answer");
  await shoot("failure");
  await press("Resume");
  (await model.next()).text("Whole").end();
  await reads(".prose", ["Whole"]);
});

check("the box keeps a draft, refuses too much, and waits for a composition", async (rig) => {
  const { server, page, box, open, say, reads, see } = rig;
  const agent = await open("true", { model: "shell" });
  await say("x".repeat(16_001));
  await see("Too long by 1 character.");
  await box.fill("echo ");
  const keyboard = await page.context().newCDPSession(page);
  await keyboard.send("Input.imeSetComposition", { text: "にほん", selectionStart: 3, selectionEnd: 3 });
  await keyboard.send("Input.dispatchKeyEvent", { type: "rawKeyDown", key: "Enter", windowsVirtualKeyCode: 13 });
  await keyboard.send("Input.insertText", { text: "日本" });
  await page.reload();
  assert.equal(await box.inputValue(), "echo 日本");
  await box.press("Enter");
  await reads("article.user p", ["true", "echo 日本"]);

  const longest = `#${"x".repeat(15_999)}`;
  await say(` ${longest} `);
  await reads("article.user p", ["true", "echo 日本", longest]);
  await server.api("POST", `${agent}/retire`);
  await see("takes no more messages");
  await box.waitFor({ state: "hidden" });
});

check("the form asks for the chosen image and agent", async ({ page, press }) => {
  await page.route("**/api/agents", (route) => route.abort());
  await page.getByLabel("Task").fill("Begin");
  await page.getByLabel("Model").fill(" openai/m ");
  await page.getByText("More settings").click();
  await page.getByRole("combobox", { name: "Image" }).fill("example.com/tools:1");
  const asked = async (/** @type {string} */ agent) => {
    await page.getByRole("combobox", { name: /^Agent/ }).selectOption(agent);
    const [request] = await Promise.all([page.waitForRequest("**/api/agents"), press("Start agent")]);
    await page.getByRole("alert").getByText("cannot be reached").waitFor();
    return request.postDataJSON();
  };
  const [first, again, program] = [await asked("codex"), await asked("codex"), await asked("program")];
  const shared = { task: "Begin", image: { registry: { reference: "example.com/tools:1" } } };
  const preset = { model: "openai/m", harness: "acp", agent: { preset: "codex" } };
  assert.deepEqual(again, { ...shared, ...preset, idempotencyKey: first.idempotencyKey });
  assert.deepEqual(program, { ...shared, harness: "program", idempotencyKey: program.idempotencyKey });
  assert.notEqual(program.idempotencyKey, first.idempotencyKey);
});

check("an agent whose first start fails says why, and can be resumed", async ({ open, press, see, shoot }) => {
  await open("true", { model: "shell", setup: "test -e tried || { touch tried; echo no such package; exit 1; }" });
  await see("no such package", ".banner");
  await shoot("failed-start");
  await press("Resume");
  await see("Done");
});

check("an agent is retired and erased", async ({ page, open, press, see }) => {
  await open("true", { model: "shell" });
  const address = page.url();
  for (const [verb, result] of [
    ["Retire", "Retired"],
    ["Erase", "No agents yet"],
  ]) {
    await press("More");
    await press(`${verb}…`);
    await press(verb);
    await see(result, ".list");
  }
  // The list may hear of the erasure before the request that asked for it is answered.
  await page.waitForURL((url) => url.href !== address);
  await page.goto(address);
  await see("This agent cannot be shown");
});
