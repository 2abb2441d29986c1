// What an agent shows of its work while it runs: its plan, its question, its commands' output, and its cost.

import assert from "node:assert/strict";
import { check } from "./rig.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const MODEL = "openai/priced";
const price = { input: 1.25, output: 10, cache_read: 0.125 };
const models = {
  [MODEL]: { context_tokens: 250_000, efforts: ["low", "high"], patches: true, price },
  "openai/small": { efforts: ["low"], price },
};
const settings = { TOWLINE_MODELS: JSON.stringify(models) };

/** @param {string[]} statuses */
const plan = (...statuses) => ({
  steps: ["Read the code", `Fix ${MARKUP}`].map((text, place) => ({ text, status: statuses[place] })),
});

check(
  "a plan stays in view, a patch reads as a diff, and a question is answered by a button",
  async (rig) => {
    const { model, page, open, press, reads, see, shoot } = rig;
    await open("Begin", { model: MODEL, setup: "printf 'a = 1\\nb = 2\\n' > app.py; touch old.txt" });
    (await model.next()).tool("plan", plan("in_progress", "pending")).end();
    const sections =
      "*** Update File: app.py\n@@\n a = 1\n-b = 2\n+b = 3\n*** Add File: new.html\n+<b>\n*** Delete File: old.txt";
    (await model.next())
      .tool("plan", plan("completed", "in_progress"))
      .tool("apply_patch", { input: `*** Begin Patch\n${sections}\n*** End Patch\n` })
      .end();
    const last = await model.next();
    await page.reload();
    await reads(".plan .done, .plan .current", ["Read the code", `Fix ${MARKUP}`]);
    await see("1 of 2 done", ".plan");
    await reads(".tool .checklist .current", ["Read the code", `Fix ${MARKUP}`]);
    await reads(".patched p", ["app.py", "new.htmlnew", "old.txtdeleted"]);
    await reads(".patched .removed", ["b = 2"]);
    await reads(".patched .added", ["b = 3", "<b>"]);
    await reads(".tool.failed", []);
    await shoot("plan");

    last.tool("ask", { question: `Keep ${MARKUP}?`, choices: ["Keep it", MARKUP] }).end();
    await reads(".badge", ["Waiting for you", "Waiting for you"]);
    await reads(".asks, .question p", [`Keep ${MARKUP}?`, `Keep ${MARKUP}?`]);
    await reads("main img, nav img", []);
    await shoot("question");
    const answer = await rig.hold("**/messages", () => press(MARKUP));
    assert(await page.getByRole("button", { name: "Keep it" }).isDisabled());
    await answer.continue();
    const next = await model.next();
    assert.equal(next.heard.at(-1), MARKUP);
    await reads(".question button", []);
    next.text("Kept").end();
    await see("Done", ".top");
    await page.locator(".plan").waitFor({ state: "hidden" });
  },
  { settings },
);

check("a command's output is shown while it runs, and a job's when it ends", async (rig) => {
  const { model, open, say, reads, see, shoot } = rig;
  await open("Begin");
  const job = `until test -e go; do sleep 0.1; done; echo '${MARKUP}'; exit 3`;
  (await model.next())
    .tool("bash", { command: job, background: true })
    .tool("bash", { command: "printf '1%%\\r99%%\\n\\033[31m<b>\\033[0m\\n'; sleep 600" })
    .end();
  await reads(".progress", ["99%\n<b>"]);
  await shoot("progress");
  await say("Go on");
  (await model.next()).tool("bash", { command: "touch go" }).end();
  (await model.next()).text("Waiting").end();
  await see("has ended with exit code 3", ".job.failed summary");
  await reads(".job .output", [MARKUP]);
  await reads(".progress", []);
  await shoot("job");
});

check(
  "cost and context are shown, and the model and effort change between turns",
  async (rig) => {
    const { model, page, say, press, reads, see, shoot } = rig;
    await page.getByLabel("Task").fill("Begin");
    await page.getByLabel("Effort").selectOption("high");
    await page.getByText("More settings").click();
    await page.getByLabel("Most that a turn may cost").fill("0.1");
    await press("Start agent");
    await see("price of openai/scripted is unknown");
    await page.getByRole("combobox", { name: /^Model/ }).fill(MODEL);
    await press("Start agent");
    const first = await model.next();
    assert.equal(first.body.reasoning_effort, "high");
    const usage = {
      prompt_tokens: 100_000,
      completion_tokens: 10_000,
      prompt_tokens_details: { cached_tokens: 80_000 },
    };
    first.tool("bash", { command: "true" }).end(usage);
    await see("budget of $0.1");
    await reads(".usage", Array(2).fill("$0.14 · 80% cached · 44% context"));

    await press("More");
    await shoot("menu");
    await press("Change the model…");
    await page.getByRole("combobox", { name: "Model" }).fill("nonsense");
    await press("Change");
    await see("nonsense", "dialog [role=alert]");
    await page.getByRole("combobox", { name: "Model" }).fill(" openai/small ");
    await page.getByLabel("Effort").selectOption("medium");
    await shoot("change-model");
    await press("Change");
    await see("openai/small", ".top");
    await say("Go on");
    const second = await model.next();
    assert.equal(second.body.model, "small");
    await see("does not have the effort medium", ".notice[data-kind=model]");
    second.text("Two").end();
    await shoot("cost");
  },
  { settings },
);
