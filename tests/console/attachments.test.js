// Files that go with a message: how they are added and shown, and that no failure loses them.

import assert from "node:assert/strict";
import { text as readText } from "node:stream/consumers";
import { PHONE, check } from "./rig.js";

const MARKUP = "<img src=x onerror=alert(1)>.html";
const UPLOADS = "**/api/attachments?*";
const CHIPS = ".chips li > .clipped, .chips .attachment > span";

/** @param {string} name @param {string} content */
const file = (name, content) => ({ name, mimeType: "application/octet-stream", buffer: Buffer.from(content) });

/** Pastes or drops a green picture. @param {import("playwright-core").Locator} target
 * @param {"paste" | "drop"} how @param {string} name */
function givePicture(target, how, name) {
  return target.evaluate(
    async (element, [how, name]) => {
      const canvas = new OffscreenCanvas(640, 400);
      const context = canvas.getContext("2d");
      if (context) Object.assign(context, { fillStyle: "#008060" }).fillRect(0, 0, 640, 400);
      const data = new DataTransfer();
      data.items.add(new File([await canvas.convertToBlob()], name));
      const init = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
      element.dispatchEvent(how === "paste" ? new ClipboardEvent(how, init) : new DragEvent(how, init));
    },
    [how, name],
  );
}

/** @param {import("playwright-core").Locator} within */
async function showsThePicture(within) {
  const corner = (/** @type {HTMLCanvasElement} */ it) => [
    ...(it.getContext("2d")?.getImageData(9, 9, 1, 1).data ?? []),
  ];
  assert.deepEqual(await within.locator("canvas").last().evaluate(corner), [0, 0x80, 0x60, 0xff]);
}

/** The names of the files of each message in the conversation.
 * @param {{api: (method: string, path: string) => Promise<any>}} server @param {string} agent */
async function filesSent(server, agent) {
  /** @type {{messages: Row[]}} */
  const { messages } = await server.api("GET", `${agent}/tail`);
  const said = messages.filter(({ role, metadata }) => role === "user" && metadata.position !== undefined);
  said.sort((a, b) => (a.metadata.position ?? 0) - (b.metadata.position ?? 0));
  return said.map(({ parts }) => parts.flatMap(({ filename }) => filename ?? []));
}

check("files are pasted, dropped and chosen, and are shown with their message", async (rig) => {
  const { model, page, press, reads, see, shoot } = rig;
  const choose = (/** @type {ReturnType<typeof file>[]} */ files) => page.locator("[type=file]").setInputFiles(files);
  await givePicture(page.getByLabel("Task"), "paste", "pasted.png");
  await givePicture(page.getByRole("heading"), "drop", "dropped.png");
  await reads(CHIPS, ["pasted.png", "dropped.png"]);
  await press("Remove dropped.png");
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), press("Attach files")]);
  await chooser.setFiles(file(MARKUP, "<b>notes</b>"));
  await page.getByLabel("Task").evaluate((box) => {
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File([new ArrayBuffer((32 << 20) + 1)], "huge"));
    box.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
  });
  await see("Cannot attach huge: it is larger than 32.0 MiB.", "#toasts");
  await page.getByTitle(`Download ${MARKUP}`).waitFor();
  await page.getByLabel("Task").fill("Match this");
  await page.reload();
  await reads(CHIPS, ["pasted.png", MARKUP]);
  await showsThePicture(page.locator(".chips"));
  await shoot("start-attachments");
  await press("Start agent");

  const first = await model.next();
  assert.match(JSON.stringify(first.heard), /data:image\/png;base64,/);
  const path = JSON.stringify(first.heard).match(/\/[\w./-]+\/pasted\.png/)?.[0];
  first.tool("read_file", { path }).end();
  (await model.next()).text("Seen").end();
  await see("Seen");
  await showsThePicture(page.locator("article.user"));
  await showsThePicture(page.locator(".tool"));
  await shoot("attachments");
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByTitle(`Download ${MARKUP}`).click()]);
  assert.equal(await readText(await download.createReadStream()), "<b>notes</b>");
  await press("Show pasted.png", page.locator("article.user"));
  await showsThePicture(page.getByRole("dialog"));
  await shoot("picture");
  await press("Cancel");

  await choose(Array.from({ length: 12 }, (_, number) => file(`${number}.txt`, "x")));
  await see("Cannot attach 10.txt and 1 more: a message takes at most 10 files.", "#toasts");
  await reads("main img", []);
});

check(
  "a message keeps its files through a failed upload, a lost answer, a stop and an edit",
  async (rig) => {
    const { server, model, page, box, open, press, waiting, reads, see, shoot, loseResponse, fitsWidth } = rig;
    const agent = await open("Begin");
    (await model.next()).text("One");
    await page.route(UPLOADS, (route) => route.abort());
    await givePicture(box, "paste", "screen.png");
    await see("Not uploaded: the server cannot be reached");
    await box.fill("Like this");
    await press("Queue");
    await see("Nothing was sent, because screen.png was not uploaded", "#toasts");
    assert.equal(await box.inputValue(), "Like this");
    await shoot("phone-upload-failed");
    await fitsWidth();

    await page.unroute(UPLOADS);
    await loseResponse("**/messages");
    await press("Queue");
    await reads(".waiting .tag", ["Queued"]);
    await showsThePicture(waiting("Like this"));
    await reads(CHIPS, []);
    await shoot("phone-waiting-attachment");
    await press("Stop");
    await reads(".waiting .tag", ["Missed"]);
    await press("Send now");
    (await model.next()).text("Two").end();
    await see("Done");
    assert.deepEqual(await filesSent(server, agent), [[], ["screen.png"]]);

    await page.reload();
    await press("Edit and resend", page.locator("article.user", { hasText: "Like this" }));
    await page.getByLabel("Edited message").fill("Rather like this");
    await press("Rewind and send");
    (await model.next()).text("Three").end();
    await reads("article.user p", ["Begin", "Rather like this"]);
    assert.deepEqual(await filesSent(server, agent), [[], ["screen.png"]]);
    await fitsWidth();
  },
  { device: PHONE },
);

check("a long text becomes a file, once, and goes to the agent for which it was written", async (rig) => {
  const { server, model, page, box, open, say, press, reads, see, hold, loseResponse } = rig;
  const long = `Why does this fail?\n${"é log line ".repeat(2000)}\n`;
  await page.getByLabel("Task").fill(long);
  await see("it goes as the file message.txt");
  await loseResponse("**/api/agents");
  await press("Start agent");
  await see("cannot be reached");
  await page.reload();
  await press("Start agent");
  // Far fewer tokens than were sent would tell the server that the model has cut the prompt.
  const usage = { prompt_tokens: 20_000, completion_tokens: 1 };
  (await model.next()).text("One").end(usage);
  await see(/^Why does this fail\?\s+\(That is only how my message begins/, "article.user");
  const [download] = await Promise.all([page.waitForEvent("download"), press(/message\.txt/)]);
  assert.equal(await readText(await download.createReadStream()), long);
  const { agents } = await server.api("GET", "/agents");
  assert.equal(agents.length, 1);

  const upload = await hold(UPLOADS, () => say(`${long}and more`));
  const other = await open("echo other", { model: "shell" });
  await reads(".tool .output", ["other"]);
  await upload.continue();
  (await model.next()).text("Two").end(usage);
  assert.deepEqual(await filesSent(server, `/agents/${agents[0].id}`), [["message.txt"], ["message.txt"]]);

  await page.locator("[type=file]").setInputFiles(file("notes.txt", "x"));
  await say("cat notes.txt");
  await see("takes no attachment", ".waiting");
  await press("Edit");
  await reads(CHIPS, ["notes.txt"]);
  assert.equal(await box.inputValue(), "cat notes.txt");
  assert.deepEqual(await filesSent(server, other), [[]]);
  await page.goBack();
  await see("Two");
  assert.equal(await box.inputValue(), "");
});
