// Reading and copying the transcript, and what it says of commands.

import assert from "node:assert/strict";
import { check } from "./rig.js";

check("text is selected and copied while the agent writes, and sending goes to the end", async (rig) => {
  const { model, page, open, say, press, reads, see } = rig;
  await open("Begin");
  const call = (await model.next()).text(`${"A line.\n\n".repeat(60)}\`\`\`sh\nmake\n\`\`\`\n\nPick these words`);
  const last = page.getByText("Pick these words");
  await last.hover({ position: { x: 1, y: 8 } });
  const selected = () => page.evaluate(() => `${getSelection()}`);
  /** Resolves once the page has had all that the model has sent. @param {string} text */
  const caughtUp = async (text) => {
    await rig.server.api("PATCH", `/agents/${page.url().split("/").at(-1)}`, { title: text });
    await see(text, ".top");
  };
  await page.mouse.down();
  call.text(" and more");
  await caughtUp("Pressed");
  const { x, y } = (await last.boundingBox()) ?? assert.fail();
  await page.mouse.move(x + 600, y + 8, { steps: 3 });
  await page.mouse.up();
  assert.equal((await selected()).trim(), "Pick these words");
  call.text(`\n\n${"More.\n\n".repeat(40)}The end`).end();
  await see("Done", ".top");
  assert.equal((await selected()).trim(), "Pick these words");
  await press("Latest");
  await see("The end");

  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.locator(".prose").getByRole("button", { name: "Copy" }).waitFor();
  await page.locator(".prose").evaluate((it) => getSelection()?.selectAllChildren(it));
  await page.keyboard.press("ControlOrMeta+C");
  assert.match(await page.evaluate(() => navigator.clipboard.readText()), /A line\.\s+make\s+Pick these words and more/);

  await page.locator(".scroller").evaluate((it) => it.scrollTo(0, 0));
  await see("Latest");
  await say("Go on");
  (await model.next()).text("Heard");
  await reads("article:last-child p", ["Heard"]);
  await page.waitForFunction(() => {
    const { top, bottom } = document.querySelector("article:last-child")?.getBoundingClientRect() ?? {};
    return top && bottom && bottom < (document.querySelector(".scroller")?.getBoundingClientRect().bottom ?? 0);
  });
});

check("a command that a steer sent to the background shows how it ended, without terminal codes", async (rig) => {
  const { model, page, open, say, reads, shoot } = rig;
  await open("Begin");
  const codes = [
    String.raw`\033]0;title\007\033]8;;https://example.com\033\\link\033]8;;\033\\ \033(B\033[m\0337\033=ok\007\n`,
    String.raw`|\b/\bdone\n1/2\033[2K\033[1G2/2\n`,
  ];
  const command = `printf '${codes.join("")}'; until test -e go; do sleep 0.1; done; exit 3`;
  (await model.next()).tool("bash", { command }).end();
  await reads(".progress", ["link ok\ndone\n2/2"]);
  await say("Go on");
  const call = await model.next();
  const first = "article:nth-child(2) .tool";
  await reads(`${first}.unsettled :is(small, .output)`, ["went on as job 1", "link ok\ndone\n2/2"]);
  await shoot("backgrounded");
  call.tool("bash", { command: "touch go" }).end();
  (await model.next()).text("Waiting").end();
  await reads(`${first}.failed small`, ["ended as job 1 · exit 3"]);
  await page.reload();
  await reads(`${first}.failed small`, ["ended as job 1 · exit 3"]);
});

check("a failed set-up shows the end of its output", async ({ page, open, see, shoot }) => {
  await open("true", { model: "shell", setup: String.raw`seq 400; printf '\033[31mno such package\033[0m\n'; exit 1` });
  await see("exited with 1", ".banner");
  await shoot("failed-set-up");
  const [ending, isInSight] = await page.locator(".banner pre").evaluate((output) => {
    const range = new Range();
    range.selectNodeContents(output);
    const below = range.getBoundingClientRect().bottom - output.getBoundingClientRect().bottom;
    return [output.textContent?.split("\n").slice(-2), below < 1 && output.scrollHeight > output.clientHeight];
  });
  assert.deepEqual([ending, isInSight], [["400", "no such package"], true]);
});
