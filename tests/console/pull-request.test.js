// Opening a pull request and pushing to it: each way in which that ends is told.

import assert from "node:assert/strict";
import { check } from "./rig.js";

check("a pull request tells of no work, a closed dialog, a draft, an amended commit and a failure", async (rig) => {
  const { server, page, open, say, press, reads, see, hold, loseResponse, accessible } = rig;
  await server.api("PUT", "/account/github", { token: "a-token-for-github" });
  const path = await open("true", { model: "shell", repository: "acme/shop" });
  /** @param {string} command */
  const run = async (command) => {
    await say(`${command} && echo "ran ${command.length}"`);
    await see(new RegExp(`^ran ${command.length}`), ".tool .output");
    await server.api("GET", `${path}/result?wait=60`);
  };
  await see("Done");
  await press("Pull request");
  await page.getByLabel("Title").fill("A kept title");
  await page.getByLabel("Description").fill("A kept description");
  await page.getByLabel("As a draft").check();
  await press("Open pull request");
  await see(/nothing to push|no changes/i, "dialog [role=alert]");
  await accessible();
  await page.reload();

  await run("echo changed > README");
  await press("Pull request");
  assert.equal(await page.getByLabel("Title").inputValue(), "A kept title");
  assert.equal(await page.getByLabel("Description").inputValue(), "A kept description");
  const opening = await hold("**/pull-request", () => press("Open pull request"));
  await reads("dialog button", ["Close", "Open pull request"]);
  await see("It goes on if you close this", "dialog");
  await press("Close");
  await opening.continue();
  await see(/Opened pull request #\d+\. Pushed 1 commit\./, "#toasts");
  await see("pushed", "nav");
  await reads("dialog", []);

  await run("echo more >> README && git commit -q --amend -am Amended");
  await press(/^Pull request #/);
  await see(/^draft · /, "dialog");
  await press("Push new changes");
  await see("in place of the agent's earlier ones", "#toasts");

  await press(/^Pull request #/);
  await see(/^draft · /, "dialog");
  const pushing = await hold("**/pull-request", () => press("Push new changes"));
  await page.keyboard.press("Escape");
  await pushing.abort();
  await see(/pull request of .* failed: the server cannot be reached/, "#toasts");

  await press(/^Pull request #/);
  await see(/^draft · /, "dialog");
  await loseResponse("**/pull-request");
  await press("Push new changes");
  await see("cannot be reached", "dialog");
  await press("Push new changes");
  await see("Nothing to push", "#toasts");
});
