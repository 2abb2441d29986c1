// The tree, the diff and the pull request.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { check } from "./rig.js";

const NAMES = ".tree .entry > span";

check("the tree is live, and files are viewed, uploaded and downloaded", async (rig) => {
  const { page, open, say, press, reads, see, shoot } = rig;
  let sockets = 0;
  page.on("websocket", () => sockets++);
  await open("mkdir src; echo 'fn main() {}' > src/main.rs; touch old; ln -s old link", { model: "shell" });
  await see("Done");
  assert.equal(sockets, 0);
  await press("Files");
  await reads(NAMES, ["src", "link", "old"]);
  await say("mv old new");
  await page.locator("summary.entry", { hasText: "src" }).click();
  await reads(NAMES, ["src", "main.rs", "link", "new"]);
  await shoot("files");
  await press(/^main\.rs/);
  await reads(".pane .keyword", ["fn"]);
  await say("echo '// more' >> src/main.rs");
  await reads(".pane .line", ["fn main() {}", "// more"]);
  await shoot("viewer");
  await press("Back to the files");

  const content = randomBytes(5 << 20);
  const upload = (/** @type {Buffer} */ buffer) =>
    page.locator(".pane [type=file]").setInputFiles({ name: "data.bin", mimeType: "a/b", buffer });
  await upload(Buffer.alloc(0));
  await see("0 B", ".tree details[open]");
  await upload(content);
  await press("Replace");
  await press("data.bin 5.0 MiB");
  await see("Download it to look at it");
  const [download] = await Promise.all([page.waitForEvent("download"), press("Download")]);
  assert(content.equals(await buffer(await download.createReadStream())));
});

check("a crowded folder and a picture are shown, until the agent is retired", async (rig) => {
  const { server, page, open, press, see } = rig;
  const agent = await open("touch $(seq 600)", { model: "shell" });
  await press("Files");
  await press("100 more files");
  await see("600", ".tree");
  await page.locator(".pane [type=file]").setInputFiles({ name: "0.png", mimeType: "a/b", buffer: await page.screenshot() });
  await press(/^0\.png/);
  await page.locator('canvas[width="1360"]').waitFor();
  await server.api("POST", `${agent}/retire`);
  await see("A retired agent has no sandbox", ".pane");
});

check("the diff follows the work", async ({ page, open, say, press, reads, see }) => {
  await open("true", { model: "shell", repository: "acme/shop" });
  await press("Changes");
  await see("No changes yet");
  await say("echo changed > README; printf '\\0' > 'é b.bin'");
  await reads(".change summary", ["README+1−1", "é b.binnewbinary"]);
  await reads(".change :is(.removed, .added)", ["hello", "changed"]);
  const [download] = await Promise.all([page.waitForEvent("download"), press("Patch")]);
  assert.match(`${await buffer(await download.createReadStream())}`, /^-hello\n\+changed$/m);
});

check("a pull request is opened", async ({ page, open, press, see, shoot }) => {
  await open("echo changed > README", { model: "shell", repository: "acme/shop" });
  await see("Done");
  await press("GitHub token");
  await page.getByLabel("Token", { exact: true }).fill("a-token-for-github");
  await press("Save");
  await press("Pull request");
  await page.getByLabel("Title").fill("Change the README");
  await shoot("pull-request");
  await press("Open pull request");
  await page.getByRole("link", { name: /^#\d+ Change the README/ }).waitFor();
  await see("Pushed 1 commit.", "#toasts");
  await press("Push new changes");
  await see("Nothing to push", "#toasts");
  await page.reload();
  await see(/Pull request #\d/);

  await press("More");
  await press("Sync with the base branch…");
  await press("Sync");
  await see("The agent has all of it already.", "#toasts");
  await press("More");
  await press("Take the work home…");
  await page.getByText(/^towline fetch [0-9a-f]{8}$/).waitFor();
});

check("the start form follows the repository's project file, and a prune frees its environment", async (rig) => {
  const { page, press, see } = rig;
  const repository = mkdtempSync(join(tmpdir(), "project-"));
  writeFileSync(join(repository, ".towline.toml"), 'check = "test -f made"\n[prepare]\nrun = "echo installing; seq 99 >made"');
  const commit = "git init -q; git add .; git -c user.name=T -c user.email=t@example.com commit -qm first";
  execSync(commit, { cwd: repository });
  await rig.open("true", { model: "shell" });
  await page.getByRole("link", { name: "New agent" }).click();
  await page.getByLabel("Task").fill("wc -l made");
  await page.getByLabel("Repository").fill(repository);
  await page.getByLabel("Model").fill("shell");
  await press("Start agent");
  await see("installing", "main");
  await see("99 made", "main");
  await see("Done", ".top");
  rmSync(repository, { recursive: true });

  await press("More");
  await press("Erase…");
  await press("Erase");
  await page.locator("dialog").waitFor({ state: "detached" });
  await press("Disk");
  await see("Prepared environments", "dialog");
  await press("Prune");
  await page.getByText("Removed 288 B").waitFor();
});
