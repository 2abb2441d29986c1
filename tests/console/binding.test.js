// An action stays with the agent and the account for which it was begun, and says how it ended.

import assert from "node:assert/strict";
import { PHONE, TOKEN, check } from "./rig.js";

check("no dialog outlives its agent's page, and no late answer moves the page", async (rig) => {
  const { server, page, box, open, press, reads, see, hold } = rig;
  const first = await open("true", { model: "shell", title: "First" });
  const second = await open("true", { model: "shell", title: "Second", repository: "acme/shop" });
  await reads(".top :is(h1, .badge)", ["Second", "Done"]);
  await press("More");
  await press("Erase…");
  await page.goBack();
  await reads(".top h1, dialog", ["First"]);

  await page.goForward();
  await press("Pull request");
  await page.getByLabel("Description").waitFor();
  await page.keyboard.press("Escape");
  await hold("**/pull-request", () => press("Pull request"));
  const abandoned = page.waitForEvent("requestfailed", (request) => request.url().endsWith("/pull-request"));
  await page.goBack();
  await abandoned;
  await reads(".top h1, dialog", ["First"]);

  await page.goForward();
  await reads(".top :is(h1, .badge)", ["Second", "Done"]);
  await press("More");
  await press("Erase…");
  const erasing = await hold(`**${second}`, () => press("Erase"));
  await page.goBack();
  await reads(".top h1, dialog", ["First"]);
  await erasing.continue();
  await see("Erased “Second”", "#toasts");
  assert.equal(page.url(), `${server.url}/#${first}`);

  await page.getByRole("link", { name: "New agent" }).click();
  await page.getByLabel("Task").fill("echo third");
  await page.getByLabel("Model").fill("shell");
  const starting = await hold("**/api/agents", () => press("Start agent"));
  await page.goBack();
  await box.fill("echo for the first");
  await starting.continue();
  await see("Started “echo third”", "#toasts");
  await page.keyboard.press("Enter");
  await reads(".top h1, article.user p", ["First", "true", "echo for the first"]);
});

check(
  "a start has every setting, is made once though its answer is lost, and gives its task back if it fails late",
  async (rig) => {
    const { server, page, press, see, loseResponse, shoot, fitsWidth, accessible } = rig;
    await page.getByRole("link", { name: "New agent" }).click();
    await page.getByLabel("Task").fill("cat made");
    await page.getByLabel("Model").fill("nonsense");
    await page.getByLabel("Task").evaluate((box) => {
      box.scrollIntoView();
      box.closest("form")?.requestSubmit();
    });
    await see("nonsense", "form [role=alert]");
    const error = await page.locator("form [role=alert]").boundingBox();
    assert(error && error.y > 0 && error.y + error.height <= PHONE.viewport.height, JSON.stringify(error));
    await shoot("start-phone");
    await fitsWidth();
    await accessible();

    await page.getByLabel("Model").fill("shell");
    await page.getByLabel("Repository").fill("acme/shop");
    await page.getByLabel("Branch, tag or commit").fill(" main ");
    assert(await page.getByLabel("Set-up").isHidden());
    await page.getByText("More settings").click();
    await page.getByLabel("Set-up").fill("exit 7");
    await page.getByLabel("Network").fill("Example.com, *.example.org");
    await page.getByLabel(".towline.toml").selectOption("unused");
    await loseResponse("**/api/agents");
    const [request] = await Promise.all([page.waitForRequest("**/api/agents"), press("Start agent")]);
    const { ref, setup, network } = request.postDataJSON();
    assert.deepEqual([ref, setup, network], ["main", "exit 7", ["example.com", "*.example.org"]]);
    await see("cannot be reached");
    await page.reload();
    await press("Start agent");
    await see("Failed", ".top");
    assert.equal((await server.api("GET", "/agents")).agents.length, 1);

    await page.goBack();
    await see("The last start failed");
    assert.equal(await page.getByLabel("Task").inputValue(), "cat made");
    assert(await page.getByLabel("Set-up").isVisible(), "a remembered setting is never out of sight");
    await page.getByLabel("Set-up").fill("echo by the set-up > made");
    await page.getByLabel("Network").fill(" None ");
    await page.getByLabel("Attempts").fill("2");
    await loseResponse("**/api/agents");
    await press("Start agent");
    await see("cannot be reached");
    await page.reload();
    await press("Start agent");
    await see(/^2 attempts/);
    assert.equal((await server.api("GET", "/agents")).agents.length, 3);
    await accessible();
  },
  { device: PHONE },
);

check("drafts wait for the account that wrote them, and no other gets them", async (rig) => {
  const { server, page, press, see, accessible } = rig;
  /** @param {string} token @param {string} name */
  const signIn = async (token, name) => {
    await page.getByLabel("Or paste your token").fill(token);
    await press("Sign in");
    await see(`Signed in as ${name}`, ".list");
  };
  const expire = async () => {
    await server.api("DELETE", "/account/sessions");
    await see("has expired or was signed out");
  };
  await see("Signed in as owner", ".list");
  await page.getByLabel("Task").fill("A secret plan");
  await page.getByLabel("Repository").fill("acme/secret");
  await page.evaluate(() => (sessionStorage.ofThisTab = "another secret"));
  await expire();
  await accessible();
  await signIn(TOKEN, "owner");
  assert.equal(await page.getByLabel("Task").inputValue(), "A secret plan");

  await expire();
  const { account, token } = await server.api("POST", "/accounts", { name: "guest" });
  await signIn(token, "guest");
  assert.equal(await page.getByLabel("Task").inputValue(), "");
  assert.doesNotMatch(await page.evaluate(() => JSON.stringify([{ ...localStorage, session: "" }, sessionStorage])), /secret/i);

  await page.goto(`${server.url}/#sign-in=0123`);
  await see("This link has been used or is too old", "#toasts");
  await server.api("DELETE", `/accounts/${account.id}`);
  await see("revoked", ".sign-in");
});
