// Nothing is lost or doubled when the sandbox is late, an answer is lost, or the server dies.

import assert from "node:assert/strict";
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
  const { server, page, open, say, reads, see } = rig;
  const agent = await open("true", { model: "shell" });
  await see("Done");
  // With no stream, only an answer can tell the page that the message has arrived.
  await page.route("**/events?*", (route) => route.abort());
  await page.reload();
  /** @type {string[]} */
  const keys = [];
  page.on("request", (request) => request.url().endsWith("/messages") && keys.push(request.postDataJSON().clientKey));
  await page.route("**/messages", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await page.route("**/messages", (route) => (keys.length > 1 ? route.abort() : route.fallback()));
  await say("echo once");
  await see("Trying again", ".waiting");
  // Its row is no longer among the last ones.
  for (let sent = 0; sent < 25; sent++) await server.api("POST", `${agent}/messages`, { text: ":", delivery: "queue" });
  await server.api("GET", `${agent}/result?wait=120`);

  // The repeat is answered before the transcript has loaded.
  const answered = page.waitForResponse("**/messages");
  const tail = await rig.hold("**/tail", () => page.reload());
  await page.unroute("**/messages");
  await (await answered).finished();
  await see("echo once", ".waiting");
  await tail.continue();
  await reads(".waiting li", []);
  await page.unroute("**/events?*");
  await say("echo last");
  await reads(".tool .output", ["last"]);
  const { messages } = await server.api("GET", `${agent}/messages`);
  assert.equal(messages.filter((/** @type {Row} */ row) => row.parts[0].text === "echo once").length, 1);
  assert(keys.length > 2);
  assert.equal(new Set(keys).size, 2);
});

check("a refused message can be had back", async ({ server, page, box, open, say, press, see }) => {
  const agent = await open("true", { model: "shell" });
  await page.route("**/messages", (route) => server.api("POST", `${agent}/retire`).then(() => route.continue()));
  await say("too late");
  await see("Not sent");
  await see("The message “too late” was not sent", "#toasts");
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
