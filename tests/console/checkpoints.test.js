// Steps, rewinds, forks and edits of sent messages.

import assert from "node:assert/strict";
import { PHONE, check } from "./rig.js";

/** @typedef {Parameters<Parameters<typeof check>[1]>[0]} Rig */

const SAID = "article.user p, .prose p";
const WHOLE = ["Begin", "First", "Second", "Finished", "Go on", "Third", "Finished again"];

/** Two turns: the first writes `a` and then renames it to `é b`, and the second writes `c`. @param {Rig} rig */
async function twoTurns({ model, open, say, see, reads }) {
  const agent = await open("Begin");
  (await model.next()).text("First").tool("bash", { command: "echo one > a" }).end();
  (await model.next()).text("Second").tool("bash", { command: "mv a 'é b'; echo two > d" }).end();
  (await model.next()).text("Finished").end();
  await see("Done");
  await say("Go on");
  (await model.next()).text("Third").tool("bash", { command: "echo three > c" }).end();
  (await model.next()).text("Finished again").end();
  await reads(SAID, WHOLE);
  await see("Done");
  return agent;
}

/** The checkpoint that follows a command in the transcript. @param {Rig} rig @param {string} command */
function stepAfter({ page }, command) {
  return page.locator(".tool", { hasText: command }).locator("+ .slot .step");
}

/** @param {Rig} rig @param {string} agent @returns {Promise<string[]>} */
async function changedPaths({ server }, agent) {
  const { files } = await server.api("GET", `${agent}/diffstat`);
  return files.map((/** @type {{path: string}} */ { path }) => path).sort();
}

/** @param {Rig} rig @param {string} agent */
async function rewinds({ server }, agent) {
  const { checkpoints } = await server.api("GET", `${agent}/checkpoints`);
  return checkpoints.filter((/** @type {Checkpoint} */ { kind }) => kind === "before-rewind").length;
}

check("a step shows what it changed, is rewound to, and the rewind is taken back", async (rig) => {
  const { page, press, reads, see, shoot } = rig;
  const agent = await twoTurns(rig);
  await press("3 files changed", stepAfter(rig, "mv a"));
  await reads(".step .change summary", ["dnew+1", "a → é b"]);
  await reads(".step .added", ["two"]);
  await shoot("steps");

  await stepAfter(rig, "echo one").getByRole("button", { name: "Rewind to here" }).focus();
  await page.keyboard.press("Enter");
  await shoot("rewind");
  await page.keyboard.press("Enter");
  await see("Rewound “Begin” to checkpoint", "#toasts");
  await reads(SAID, ["Begin", "First"]);
  assert.equal(await page.locator(".transcript .step").count(), 1);
  assert.deepEqual(await changedPaths(rig, agent), ["a"]);
  await page.reload();
  await reads(SAID, ["Begin", "First"]);

  await press("Checkpoints");
  await see("rewound", ".pane");
  await shoot("checkpoints");
  await press("Take the rewind back");
  await page.getByRole("button", { name: "Rewind", exact: true }).dblclick();
  await reads(SAID, WHOLE);
  await stepAfter(rig, "mv a").waitFor();
  await stepAfter(rig, "echo three").waitFor();
  assert.deepEqual(await changedPaths(rig, agent), ["c", "d", "é b"]);
  assert.equal(await rewinds(rig, agent), 2);
});

check("only the files, or only the conversation, are rewound", async (rig) => {
  const { page, press, reads, see } = rig;
  const agent = await twoTurns(rig);
  await press("Rewind to here", stepAfter(rig, "mv a"));
  await page.getByLabel("Only the files").check();
  await press("Rewind");
  await see("Rewound the files", "#toasts");
  assert.deepEqual(await changedPaths(rig, agent), ["d", "é b"]);
  await reads(SAID, WHOLE);

  await press("Rewind to here", stepAfter(rig, "echo one"));
  await page.getByLabel("Only the conversation").check();
  await press("Rewind");
  await reads(SAID, ["Begin", "First"]);
  assert.deepEqual(await changedPaths(rig, agent), ["d", "é b"]);
});

check("a sent message is edited, and the edit survives a cancel, a lost response and a reload", async (rig) => {
  const { model, page, box, press, reads, see, shoot, loseResponse } = rig;
  const agent = await twoTurns(rig);
  const edit = async (/** @type {string} */ message, /** @type {string} */ more) => {
    await press("Edit and resend", page.locator("article.user", { hasText: message }));
    await page.keyboard.type(more);
  };
  await edit("Go on", " slowly");
  await shoot("edit");
  await page.keyboard.press("Escape");
  await see("It is in the message box", "#toasts");
  assert.equal(await box.inputValue(), "Go on slowly");
  await box.fill("");

  await edit("Go on", " quickly\n");
  const call = await model.next();
  assert.deepEqual(call.heard, ["Begin", "Go on quickly"]);
  assert.deepEqual(await changedPaths(rig, agent), ["d", "é b"]);
  call.text("Quick").end();
  await reads(SAID, ["Begin", "First", "Second", "Finished", "Go on quickly", "Quick"]);
  assert.equal(await box.inputValue(), "");

  await loseResponse("**/rewind");
  await edit("Begin", " again\n");
  await see("cannot be reached", "dialog");
  await reads(SAID, []);
  await page.reload();
  await see("It is in the message box", "#toasts");
  assert.equal(await box.inputValue(), "Begin again");
});

check("a fork is made once, and says whose it is", async (rig) => {
  const { server, model, page, press, reads, see, shoot, loseResponse } = rig;
  const agent = await twoTurns(rig);
  await loseResponse("**/fork");
  await press("Fork from here", stepAfter(rig, "echo one"));
  await page.keyboard.type("Try another way\n");
  await see("cannot be reached", "dialog");
  await page.reload();
  await press("Fork from here", stepAfter(rig, "echo one"));
  await shoot("fork");
  await page.getByRole("button", { name: "Fork", exact: true }).dblclick();
  (await model.next()).text("Forked").end();
  await reads(SAID, ["Begin", "First", "Try another way", "Forked"]);
  await reads(".origin", ["Fork of Begin at checkpoint 1"]);
  await stepAfter(rig, "echo one").waitFor();
  await shoot("forked");
  assert.equal((await server.api("GET", "/agents")).agents.length, 2);
  await server.api("DELETE", agent);
  await page.reload();
  await reads(".origin", ["Fork of an erased agent at checkpoint 1"]);
});

check("an action stays with the agent on which it was begun", async (rig) => {
  const { server, page, box, open, press, reads, see, hold } = rig;
  const other = await open("echo other", { model: "shell" });
  const otherUrl = page.url();
  const agent = await twoTurns(rig);
  const away = async () => {
    await page.goBack();
    await page.locator("dialog").waitFor({ state: "detached" });
    await reads("article.user p", ["echo other"]);
  };
  await press("Fork from here", stepAfter(rig, "echo one"));
  const fork = await hold("**/fork", () => press("Fork"));
  await away();
  await box.fill("for the other");
  await fork.continue();
  await see("Forked “Begin”", "#toasts");
  assert.equal(page.url(), otherUrl);

  await page.goForward();
  await press("Rewind to here", stepAfter(rig, "echo one"));
  const rewind = await hold("**/rewind", () => press("Rewind"));
  await away();
  await server.api("POST", `${agent}/retire`);
  await rewind.continue();
  await see("retired", "#toasts");
  assert.equal(await rewinds(rig, other), 0);
  assert.equal(await box.inputValue(), "for the other");
});

check("a long agent reads only the checkpoints that it shows, and is rewound past its loaded rows", async (rig) => {
  const { server, model, page, open, press, reads, see } = rig;
  const agent = await open("Begin");
  const numbers = Array.from({ length: 105 }, (_, number) => number);
  let call = await model.next();
  for (const number of numbers)
    await server.api("POST", `${agent}/messages`, { text: `ask ${number}`, delivery: "queue" });
  for (const number of [-1, ...numbers]) {
    call.text(`answer ${number}`).end();
    if (number < 104) call = await model.next();
  }
  await see("Done");
  const all = ["Begin", "answer -1", ...numbers.flatMap((number) => [`ask ${number}`, `answer ${number}`])];
  // The old page may still be reading checkpoints.
  const firstRead = page.waitForEvent("framenavigated").then(() => page.waitForResponse(/checkpoints\?/));
  const [, response] = await Promise.all([page.reload(), firstRead]);
  assert.equal((await response.json()).checkpoints.length, 25);
  await reads(SAID, all.slice(-50));

  await press("Checkpoints");
  await page.locator(".checkpoints li").first().waitFor();
  assert.equal(await page.locator(".checkpoints li").count(), 100);
  await press("Show older checkpoints");
  await press("Rewind to here", page.locator(".pane").getByRole("group", { name: "Checkpoint 2", exact: true }));
  await press("Rewind");
  await reads(SAID, all.slice(0, 4));
  await page.reload();
  await reads(SAID, all.slice(0, 4));

  await press("Checkpoints");
  await press("Take the rewind back");
  await press("Rewind");
  for (const shown of [100, 50]) {
    await reads(SAID, all.slice(-shown));
    await page.waitForFunction(() => {
      document.querySelector(".scroller")?.scrollTo(0, 0);
      return document.querySelector("article:not([hidden]) p")?.textContent === "Begin";
    });
    await reads(SAID, all);
    await page.waitForFunction((count) => document.querySelectorAll(".transcript .step").length === count, 106);
    await page.reload();
  }
});

check(
  "checkpoints and attempts fit a phone",
  async (rig) => {
    const { model, page, open, press, see, shoot, fitsWidth } = rig;
    const fits = (/** @type {string} */ name) => fitsWidth().then(() => shoot(`phone-${name}`));
    await open("Begin", { repository: "acme/shop" });
    (await model.next()).tool("bash", { command: "echo changed > README" }).end();
    (await model.next()).text("Finished").end();
    await see("Done");
    await press(/files? changed/, stepAfter(rig, "echo changed"));
    await see("changed", ".step .added");
    await fits("steps");
    await press("Checkpoints");
    await press("Rewind to here", page.locator(".checkpoints li").last());
    await fits("rewind");
    await press("Rewind");
    await see("Take the rewind back");
    await fits("checkpoints");
    await open("echo work > NEW", { attempts: ["shell", "shell"] });
    await page.getByRole("link", { name: "Compare the attempts" }).click();
    await see("work", ".attempt + .attempt .added");
    await fits("attempts");
  },
  { device: PHONE },
);
