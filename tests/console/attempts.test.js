// Starting several attempts with a check, comparing them, and choosing one.

import assert from "node:assert/strict";
import { check } from "./rig.js";

check("attempts are started, compared side by side, and one is chosen", async (rig) => {
  const { server, model, page, press, reads, see, shoot } = rig;
  await page.getByLabel("Task").fill("echo shell > result");
  await page.getByText("More settings").click();
  await page.getByLabel("Check").fill(" grep -q model result ");
  await page.getByLabel("Attempts").fill("2");
  await page.getByLabel("Model of attempt 2").fill("shell");
  await shoot("start-attempts");
  await press("Start agent");
  (await model.next()).tool("bash", { command: "printf 'model\\nlines\\n' > result" }).end();
  (await model.next()).text("Finished").end();

  const first = '[aria-label="Attempt 1"]';
  const second = '[aria-label="Attempt 2"]';
  await reads(`${first} dd`, ["openai/scripted", "passed", "1 file+2", "2", "8,400", "unknown", "0%", "5k"]);
  await reads(`${second} dd:nth-of-type(-n + 3)`, ["shell", "failed", "1 file+1"]);
  await reads(".attempt .added", ["model", "lines", "shell"]);
  await shoot("attempts");

  await press("Choose", page.locator(first));
  await shoot("choose");
  await press("Choose", page.locator("dialog"));
  await see("Attempt 1 of 2");
  await see("Check passed");
  const { agents } = await server.api("GET", "/agents");
  const retired = agents.map((/** @type {Agent} */ { attempt, retired }) => [attempt?.number, retired]);
  assert.deepEqual(retired.sort(), [
    [1, false],
    [2, true],
  ]);

  await page.getByRole("link", { name: "Compare the attempts" }).click();
  await see("chosen", first);
  await press("Choose", page.locator(first));
  await page.getByLabel("Erase them").check();
  await press("Choose", page.locator("dialog"));
  await see("Attempt 1 of 2");
  assert.equal((await server.api("GET", "/agents")).agents.length, 1);
});
