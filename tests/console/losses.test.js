// What was typed or stored is not lost to a dropped answer, a reload or a slip, nor left for the next account.

import assert from "node:assert/strict";
import { check } from "./rig.js";

check("a missed message is sent once, though the answer to its withdrawal is lost", async (rig) => {
  const { model, page, open, say, press, reads, waiting, loseResponse } = rig;
  await open("Begin");
  await model.next();
  await say("later", "Alt+Enter");
  await reads(".waiting .tag", ["Queued"]);
  await press("Stop");
  await reads(".waiting .tag", ["Missed"]);
  await loseResponse("**/messages/*");
  await press("Send now", waiting("later"));
  (await model.next()).text("Heard").end();
  await reads("article.user p", ["Begin", "later"]);
  await page.reload();
  await reads("article.user p", ["Begin", "later"]);
  await reads(".waiting li", []);
});

check("an edit of a waiting message outlives a reload, even if the message is taken meanwhile", async (rig) => {
  const { server, model, page, box, open, say, press, reads, see } = rig;
  const agent = await open("Begin");
  const call = await model.next();
  await say("later", "Alt+Enter");
  await reads(".waiting .tag", ["Queued"]);
  await press("Edit", page.locator(".waiting"));
  await page.getByLabel("Edit the message").fill("much later");
  await page.reload();
  assert.equal(await page.getByLabel("Edit the message").inputValue(), "much later");

  await page.goto(`${server.url}/#/`);
  await see("What should an agent do?");
  call.text("Done").end();
  await model.next();
  await page.goto(`${server.url}/#${agent}`);
  await see("Your edit is in the message box", "#toasts");
  assert.equal(await box.inputValue(), "much later");
});

check("an upload asks before it replaces a file that is not yet listed, and a drop goes to the folder under it", async (rig) => {
  const { page, open, say, press, reads, see } = rig;
  await open("echo mine > README; mkdir docs src", { model: "shell" });
  await see("Done");
  const { promise: connecting, resolve } = Promise.withResolvers();
  await page.routeWebSocket("**/provider", resolve);
  await page.reload();
  await press("Files");
  const socket = await connecting;
  await page.locator(".pane [type=file]").setInputFiles({ name: "README", mimeType: "a/b", buffer: Buffer.from("x") });
  await see("It is there already", ".transfers");
  await press("Cancel");
  await page.routeWebSocket("**/provider", (socket) => socket.connectToServer());
  await socket.close();

  await page.locator("summary.entry", { hasText: "src" }).click();
  await reads(".pane header code", ["/workspace/src"]);
  const dataTransfer = await page.evaluateHandle(() => {
    const dragged = new DataTransfer();
    dragged.items.add(new File(["dropped"], "note"));
    return dragged;
  });
  const docs = page.locator("summary.entry", { hasText: "docs" });
  await docs.dispatchEvent("drop", { dataTransfer });
  await docs.click();
  await see("7 B", ".tree");
  await say("cat README docs/note; ls src");
  await see(/^mine\s+dropped$/, ".scroller");
});

check("Esc keeps an edit of a waiting message, which can still be copied once the agent is erased", async (rig) => {
  const { server, model, page, box, open, say, press, reads } = rig;
  const agent = await open("Begin");
  await model.next();
  await say("later", "Alt+Enter");
  await reads(".waiting .tag", ["Queued"]);
  await press("Edit", rig.waiting("later"));
  await page.keyboard.insertText(", and more");
  await page.keyboard.press("Escape");
  await reads(".waiting p", ["later"]);
  assert.equal(await box.inputValue(), "later, and more");
  await server.api("DELETE", agent);
  assert.equal(await page.getByLabel("What you had not sent").inputValue(), "later, and more");
});

check("Enter removes no GitHub token, and Esc no description", async ({ page, open, press, see }) => {
  /** @type {string[]} */
  const tokens = [];
  page.on("request", (it) => it.url().endsWith("/account/github") && tokens.push(it.postDataJSON().token));
  await open("true", { model: "shell", repository: "acme/shop" });
  await press("GitHub token");
  const token = page.getByLabel("Token", { exact: true });
  await token.press("Enter");
  await token.fill(" ");
  await token.press("Enter");
  await see("Paste a token first", "dialog");
  assert.deepEqual(tokens, []);
  await press("Remove the saved token");
  await see("No GitHub token is saved", "#toasts");
  assert.deepEqual(tokens, [""]);

  await press("Pull request");
  await page.getByLabel("Description").fill("Why it matters");
  await page.keyboard.press("Escape");
  await page.locator("dialog").waitFor({ state: "detached" });
  await press("Pull request");
  assert.equal(await page.getByLabel("Description").inputValue(), "Why it matters");
});

check("signing out asks before it discards a draft, and leaves nothing", async ({ page, press, see }) => {
  await page.getByLabel("Task").fill("A secret plan");
  await page.getByLabel("Repository").fill("acme/secret");
  await press("Sign out");
  await press("Cancel");
  assert.equal(await page.getByLabel("Task").inputValue(), "A secret plan");
  await press("Sign out");
  await press("Discard and sign out");
  await see("Or paste your token");
  assert.deepEqual(await page.evaluate(() => [localStorage.length, sessionStorage.length]), [0, 0]);
});
