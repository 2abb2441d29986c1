// What the menu of an agent does.

import assert from "node:assert/strict";
import { check } from "./rig.js";

check("the menu ends an idle agent's processes, and Erase first tells of unsaved work", async (rig) => {
  const { page, box, open, press, see } = rig;
  const path = await open("echo work > NEW", { model: "shell" });
  await see("Done");
  await press("More");
  const [stopped] = await Promise.all([page.waitForResponse(`**${path}/stop`), press("End its processes")]);
  assert(stopped.ok());

  await box.fill("A draft");
  await page.evaluate((id) => localStorage.setItem(`pull-request:${id}`, "A description"), path.split("/").at(-1));
  const asked = new Promise((resolve) => page.route("**/unsaved", resolve));
  await press("More");
  await press("Erase…");
  const request = /** @type {import("playwright-core").Route} */ (await asked);
  assert(await page.locator("dialog button.danger").isDisabled());
  await request.continue();
  await see(/1 file/, "dialog");
  await press("Erase");
  await see("No agents yet", "nav");
  await see("What should an agent do?");
  // Nothing that was written for it is left, so there is nothing to ask about.
  await press("Sign out");
  await see("Or paste your token");
});
