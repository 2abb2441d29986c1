// Nothing is lost or doubled when the sandbox is late, an answer is lost, or the server dies.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { check } from "./rig.js";

check("a restart in mid-turn leaves no gap and no double", async (rig) => {
  const { server, model, page, open, say, press, reads, see, shoot } = rig;
  await open("Begin");
  (await model.next()).text("Before").tool("bash", { command: "touch kept" }).end();
  (await model.next()).text("Cut ").text("short");
  await press("Files");
  await see("Cut short");
  await see("kept", ".tree");
  await server.stop("SIGKILL");
  await see("Reconnecting");
  await say("sent into the dark", "Alt+Enter");
  await see("Trying again");
  await shoot("reconnecting");

  await server.start();
  const resumed = await model.next();
  await reads(".waiting .tag", ["Queued"]);
  resumed.text("After").tool("bash", { command: "touch new" }).end();
  (await model.next()).text("Done").end();
  (await model.next()).text("Heard").end();
  const said = [
    "Begin",
    "Before",
    "The turn was interrupted, and goes on.",
    "After",
    "Done",
    "sent into the dark",
    "Heard",
  ];
  await reads("article p", said);
  await reads(".tree .entry > span", ["kept", "new"]);
  await page.reload();
  await reads("article p", said);
});

check("a page that opens in mid-sentence has all of it", async ({ model, page, open, reads }) => {
  await open("Begin");
  const call = await model.next();
  const words = [];
  for (const word of ["😀 one", " two", " three", " four"]) {
    call.text(word);
    await page.reload();
    call.text(",");
    words.push(`${word},`);
    await reads(".prose", [words.join("")]);
  }
});

check("a send whose answer is lost is tried under the same key, even after a reload", async (rig) => {
  const { page, open, say, reads, see } = rig;
  await open("true", { model: "shell" });
  await see("Done");
  /** @type {string[]} */
  const keys = [];
  page.on("request", (request) => request.url().endsWith("/messages") && keys.push(request.postDataJSON().clientKey));
  await page.route("**/messages", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await page.route("**/messages", (route) => (keys.length > 1 ? route.abort() : route.fallback()));
  await say("echo once");
  await reads(".tool .output", ["once"]);
  await reads(".waiting li", []);
  // The repeat is answered before the transcript has loaded.
  const answered = page.waitForResponse("**/messages");
  const loading = new Promise((resolve) => page.route("**/tail", resolve));
  await page.reload();
  const tail = /** @type {import("playwright-core").Route} */ (await loading);
  await page.unroute("**/messages");
  await (await answered).finished();
  await see("echo once", ".waiting");
  await tail.continue();
  await say("echo last");
  await reads("article.user p", ["true", "echo once", "echo last"]);
  await reads(".waiting li", []);
  assert(keys.length > 2);
  assert.equal(new Set(keys).size, 2);
});

check(
  "a message for an agent that is not ready waits for it",
  async ({ server, open, say, reads, see, shoot }) => {
    const agent = await open("echo first", { model: "shell", upload: true });
    await see("Preparing the sandbox");
    await say("echo second", "Alt+Enter");
    await see("Waiting for the sandbox");
    await shoot("starting");
    await server.api("PUT", `${agent}/workspace`, new Uint8Array(execFileSync("tar", ["-c", "package.json"])));
    await reads(".tool .output", ["first", "second"]);
  },
  { settings: { TOWLINE_READY_WAIT: "50ms" } },
);

check("a refused message can be had back", async ({ server, page, box, open, say, press, see }) => {
  const agent = await open("true", { model: "shell" });
  await page.route("**/messages", (route) => server.api("POST", `${agent}/retire`).then(() => route.continue()));
  await say("too late");
  await see("Not sent");
  await press("Edit");
  assert.equal(await box.inputValue(), "too late");
  assert(!(await box.isEditable()));
});

check("a tab that is out of sight hangs up, and catches up when it is seen", async (rig) => {
  const { model, page, open, reads, setHidden: hide } = rig;
  await open("Begin");
  const call = (await model.next()).text("One");
  await reads(".prose", ["One"]);
  await Promise.all([page.waitForEvent("requestfailed", (request) => request.url().includes("/events")), hide(true)]);
  call.text(" two").end();
  await hide(false);
  await reads(".prose, .top .badge", ["Done", "One two"]);
});

check(
  "a sandbox that is parked under the tree is woken on request",
  async ({ server, open, press, see }) => {
    await open("touch kept", { model: "shell" });
    await see("Done");
    await press("Files");
    await see("kept", ".tree");
    await server.api("POST", "/agents", { task: "true", model: "shell" });
    await press("Wake it");
    await press(/^kept/);
    await see("It is empty");
  },
  { settings: { TOWLINE_MAX_SANDBOXES: "1" } },
);
