// Files that are large or oddly named, and transfers that outlast their pane.

import assert from "node:assert/strict";
import { buffer } from "node:stream/consumers";
import { check } from "./rig.js";

check("odd names stay apart and open, a link is browsed, and a long source file is laid out in part", async (rig) => {
  const { page, open, say, press, reads, see } = rig;
  const odd = `one=$(printf 'a\\376'); two=$(printf 'a\\377'); folder=$(printf 'd\\351')`;
  const files = `echo first >$one; echo second >$two; mkdir $folder real; echo inner >$folder/in; echo linked >real/file`;
  const long = `seq -f 'export const value%g = compute("some text", 12);' 8500 >long.js`;
  await open(`${odd}; ${files}; ln -s real link; ln -s loop loop; ${long}`, { model: "shell" });
  await see("Done");
  await press("Files");
  const names = ".tree .entry > span";
  await reads(names, ["d\\xe9", "link", "real", "a\\xfe", "a\\xff", "long.js", "loop"]);
  for (const folder of ["d\\xe9", "link"]) await page.locator("summary.entry", { hasText: folder }).click();
  const contents = { "in 6 B": "inner", "file 7 B": "linked", "a\\xfe 6 B": "first", "a\\xff 7 B": "second" };
  for (const [name, text] of Object.entries(contents)) {
    await press(name);
    await reads(".pane .line", [text]);
    await press("Back to the files");
  }
  await page.locator(".pane [type=file]").setInputFiles({ name: "sent", mimeType: "a/b", buffer: Buffer.from("x") });
  await say(`${odd}; rm $one; seq 700000 >$two`);
  await reads(names, ["d\\xe9", "in", "link", "file", "sent", "real", "a\\xff", "long.js", "loop"]);
  await press("a\\xff 4.6 MiB");
  const [download] = await Promise.all([page.waitForEvent("download"), press("Download")]);
  const numbers = Array.from({ length: 700_000 }, (_, at) => `${at + 1}\n`).join("");
  assert(`${await buffer(await download.createReadStream())}` === numbers);
  await press("Back to the files");

  await press(/^long\.js/);
  const laidOut = (/** @type {Element[]} */ lines) =>
    lines.filter((line) => line.checkVisibility({ contentVisibilityAuto: true })).length;
  await page.locator(".pane .keyword").first().waitFor();
  assert.equal(await page.locator(".pane .line").count(), 8500);
  assert((await page.locator(".pane .line").evaluateAll(laidOut)) <= 1000);
});

check("a transfer outlasts its pane and its page, and says how it ended", async (rig) => {
  const { server, page, open, press, reads, see, shoot } = rig;
  const agent = await open("echo old >kept; mkdir folder", { model: "shell" });
  await see("Done");
  /** While it is pending, the page's frames wait. */
  let gate = Promise.resolve();
  let openGate = () => {};
  const closeGate = () => (gate = new Promise((resolve) => (openGate = resolve)));
  await page.routeWebSocket("**/provider", (socket) => {
    const upstream = socket.connectToServer();
    // The first two authorize and attach. The server hangs up if those are late.
    let frames = 0;
    socket.onMessage((frame) => (++frames <= 2 ? upstream.send(frame) : gate.then(() => upstream.send(frame))));
  });
  await page.reload();
  await press("Files");
  await press("kept 4 B");
  await reads(".pane .line", ["old"]);

  closeGate();
  await press("Download");
  await press("Back to the files");
  const files = ["fresh", "kept", "folder"].map((name) => ({ name, mimeType: "a/b", buffer: Buffer.from("sent") }));
  await page.locator(".pane [type=file]").setInputFiles(files);
  const outcomes = ".transfers [role=status]";
  await reads(outcomes, ["It is there already.", "It is there already.", "Uploading…", "Downloading…"]);
  await shoot("transfers");
  await rig.accessible();
  await press("Changes");
  await page.getByRole("link", { name: "New agent" }).click();
  await see("What should an agent do?");
  const [download] = await Promise.all([page.waitForEvent("download"), openGate()]);
  assert.equal(`${await buffer(await download.createReadStream())}`, "old\n");

  await press("Replace", page.locator(".transfers li", { hasText: "/workspace/folder" }));
  await see("Not uploaded.", ".transfers");
  closeGate();
  await press("Replace");
  await see("Uploading…", ".transfers");
  await press("Cancel");
  openGate();
  await reads(`${outcomes}:not(.error-text)`, ["Cancelled", "Uploaded", "Downloaded"]);
  assert.equal((await server.api("POST", `${agent}/exec`, { command: "cat kept fresh" })).stdout, "old\nsent");
  await press("Clear");
  await reads(".transfers", []);
});

check("a table's columns are aligned", async ({ model, page, open, see }) => {
  await open("Count");
  (await model.next()).text("|a|b|c|\n|-|:-:|-:|\n|d|e|f|").end();
  await see("Done");
  await page.locator(".prose td").first().waitFor();
  const sides = await page.locator(".prose td").evaluateAll((all) => all.map((it) => getComputedStyle(it).textAlign));
  assert.deepEqual(sides, ["left", "center", "right"]);
});
