// The diff of the agent's work, and comments on its lines.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { PHONE, check } from "./rig.js";

/** @typedef {Parameters<Parameters<typeof check>[1]>[0]} Rig */

const repositories = mkdtempSync(join(tmpdir(), "reviewed-"));
after(() => rmSync(repositories, { recursive: true }));

/** A repository with what the script makes. @param {string} script */
function repositoryOf(script) {
  const cwd = mkdtempSync(join(repositories, "repository-"));
  execSync(`${script}\ngit init -q; git add .; git -c user.name=T -c user.email=t@example.com commit -qm first`, { cwd });
  return cwd;
}

/** Has the model run a command and end its turn. Gives the last thing that it had heard.
 * @param {Rig} rig @param {string} command */
async function turn({ model, see }, command) {
  const call = await model.next();
  call.tool("bash", { command }).end();
  (await model.next()).text("Finished").end();
  await see("Done", ".top");
  return call.heard.at(-1);
}

const PAGING = `mkdir -p src/api; cat >src/api/paging.js <<'END'
import { store } from "../store.js";

/** One page of the orders, newest first. */
export function page(number, size = 20) {
  const start = number * size;
  const orders = store.orders.slice(start, start + size);
  return { orders, number };
}
END`;
const FIX_PAGING = `sed -i 's/number \\* size/(number - 1) * size/; s/orders, number }/orders, number, total }/
/const start/i\\  // Pages are counted from one.' src/api/paging.js`;

/** @param {Rig} rig @param {string} path */
const file = ({ page }, path) => page.locator(".change").filter({ has: page.locator("summary", { hasText: path }) });

/** @param {import("playwright-core").Locator} within @param {string} line such as "added line 5" */
const gutter = (within, line) => within.getByRole("button", { name: `Comment on ${line}`, exact: true });

/** @param {Rig} rig @param {string} text */
async function write({ page }, text) {
  await page.locator(".line-comment textarea:focus").waitFor();
  await page.keyboard.insertText(text);
  await page.keyboard.press("Enter");
}

check("a diff shows each kind of change truly, unified and side by side, whatever is beside it", async (rig) => {
  const { page, open, press, reads, see, shoot } = rig;
  const before = `${PAGING}
    seq 30 >moved; echo x >run; echo gone >gone; echo text >kind; printf 'a\\n' >last; printf 'a\\nb\\n' >ends
    printf 'a\\r\\nb\\r\\n' >dos; printf 'caf\\351\\n' >latin`;
  await open("Fix paging", { repository: repositoryOf(before) });
  await turn(
    rig,
    `${FIX_PAGING}
    head -c 10000000 /dev/zero >big.bin; head -c 500000 /dev/urandom >b.bin
    mv moved renamed; echo 31 >>renamed; chmod +x run; rm gone; ln -sf run kind
    printf a >last; printf 'a\\r\\nb\\n' >ends; printf 'a\\r\\nc\\r\\n' >dos; printf 'caf\\350\\n' >latin
    echo one >"$(printf 'n\\376')"; echo two >"$(printf 'n\\377')"; echo star >'[a]*'`,
  );
  await page.setViewportSize({ width: 1360, height: 2400 });
  await press("Changes");
  await see("14 files changed");
  await reads(".change summary", [
    "[a]*new+1",
    "b.binnewbinary",
    "big.binnewbinary",
    "dosCRLF+1−1",
    "ends+1−1",
    "gonedeleted−1",
    "kindnow symlink+1−1",
    "last+1−1",
    "latin+1−1",
    "n\\xfenew+1",
    "n\\xffnew+1",
    "moved → renamed+1",
    "runnow executable",
    "src/api/paging.js+3−2",
  ]);
  await see("It has 9.5 MiB", ".change");
  await reads(".change:nth-child(n+9):nth-child(-n+12) .added", ["caf⟨0xE8⟩", "one", "two", "31"]);
  await reads('.change .added[data-note="CRLF"]', ["a"]);
  await reads('.change .added[data-note="no newline at the end"]', ["run", "a"]);
  await reads(".change:last-child .added mark", ["(", "- 1)", ", total"]);
  await shoot("review-kinds");

  await page.setViewportSize({ width: 1360, height: 860 });
  await press("Side by side");
  await page.locator(".chat").waitFor({ state: "hidden" });
  await page.getByRole("treeitem", { name: "paging.js" }).click();
  await reads(".change:last-child .two-sided:has(.removed)", [
    "const start = number * size;  const start = (number - 1) * size;",
    "return { orders, number };  return { orders, number, total };",
  ]);
  await shoot("review-wide");
  await rig.accessible();
  await page.getByLabel("Filter by path").fill(" API/");
  await reads(".change summary code, [role=treeitem] > span", ["src/api", "paging.js", "src/api/paging.js"]);

  // Side by side took the whole window for that time only.
  await press("Changes");
  await press("Changes");
  await see("14 files changed");
  assert(await page.locator(".chat").isVisible());

  await page.locator(".review .body").evaluate((body) => body.scrollTo(0, body.scrollHeight));
  await page.route("**/diffstat", (route) => route.abort());
  await press("Refresh");
  await see("cannot be reached", ".patch");
  const failure = await page.locator(".patch > .failure").boundingBox();
  assert(failure && failure.y > 0, "the failure is in sight, however far down the reader is");
});

check("comments keep to their lines as the diff changes, outlast a reload, and arrive once", async (rig) => {
  const { server, page, open, say, press, reads, see, shoot, loseResponse } = rig;
  const agent = await open("Fix paging", { repository: repositoryOf(PAGING) });
  await turn(rig, `${FIX_PAGING}; printf 'a\\nb\\ntwin\\nc\\nd\\n%.0s' 1 2 >twins; echo '\`\`\`' >brief`);
  await press("Changes");
  const paging = file(rig, "paging.js");
  const titles = ".line-comment .heading small";

  await gutter(paging, "removed line 5").hover();
  await page.mouse.down();
  await gutter(paging, "added line 6").hover();
  await page.mouse.up();
  await write(rig, "Why from one?");
  // The focus is back at the line, so the keyboard goes on from there.
  for (const key of ["ArrowDown", "ArrowDown", "ArrowDown", "Shift+ArrowDown", "Enter"]) await page.keyboard.press(key);
  await write(rig, "What is total?");
  await gutter(file(rig, "twins"), "added line 3").click();
  await write(rig, "The first twin");
  await gutter(file(rig, "brief"), "added line 1").click();
  await write(rig, "Needless");
  await press("Remove", file(rig, "brief"));
  await see("3 comments", ".send-bar");
  await press("Undo the removal");
  await press("Edit", file(rig, "brief"));
  await page.keyboard.insertText(", I think");
  await shoot("review-comments");
  await rig.accessible();

  await page.reload();
  await press("Changes");
  await reads(titles, ["On new line 1", "On old line 5 and new lines 5–6", "On new lines 8–9", "On new line 3"]);
  assert.equal(await page.getByLabel("Comment", { exact: true }).inputValue(), "Needless, I think");

  await say("Go on");
  await turn(rig, "sed -i '1i // Orders.' src/api/paging.js; sed -i 1,5d twins; rm brief");
  await reads(titles, [
    "Not in this diff: brief, new line 1",
    "On old line 5 and new lines 6–7",
    "On new lines 9–10",
    "Outdated: twins, new line 3",
  ]);
  await page.getByLabel("Which changes").selectOption("Since my last message");
  await reads(".change summary", ["briefdeleted−1", "src/api/paging.js+1", "twins−5"]);
  await page.getByLabel("Which changes").selectOption("All changes");
  await press("Side by side");
  await see("On new lines 9–10");
  await shoot("review-comments-wide");

  await loseResponse("**/messages");
  await press("Send comments");
  const stale = "when I wrote this; the file may have changed since";
  const message = [
    "I have 4 comments on your changes.\n",
    `1. brief, new line 1 ${stale}:\n\`\`\`\`\n\`\`\`\n\`\`\`\`\nNeedless, I think\n`,
    "2. src/api/paging.js, old line 5, from before your changes:\n```\n  const start = number * size;\n```",
    "src/api/paging.js, new lines 6–7:\n```\n  // Pages are counted from one.\n  const start = (number - 1) * size;\n```",
    "Why from one?\n",
    "3. src/api/paging.js, new lines 9–10:\n```\n  return { orders, number, total };\n}\n```\nWhat is total?\n",
    `4. twins, new line 3 ${stale}:\n\`\`\`\ntwin\n\`\`\`\nThe first twin`,
  ].join("\n");
  assert.equal(await turn(rig, "true"), message);
  await reads(titles, []);
  await reads("article.user code:is(:first-of-type, :last-of-type)", ["```", "twin"]);
  await page.waitForFunction(() => !Object.keys(localStorage).some((key) => /^(outbox|comments):/.test(key)));
  /** @type {{messages: Row[]}} */
  const { messages } = await server.api("GET", `${agent}/tail`);
  assert.equal(messages.filter(({ role }) => role === "user").length, 3);
});

check(
  "on a phone, taps choose a range, and a review that is too long for a message goes as a file",
  async (rig) => {
    const { model, page, open, press, reads, see, shoot } = rig;
    await open("Fix paging", { repository: repositoryOf(PAGING) });
    await turn(rig, `${FIX_PAGING}; seq 50 >numbers`);
    await press("Changes");
    await press("Changed files");
    await shoot("review-phone-tree");
    await page.getByRole("treeitem", { name: "paging.js" }).tap();
    await gutter(file(rig, "paging.js"), "added line 6").tap();
    await gutter(file(rig, "paging.js"), "new line 7").tap();
    await reads(".line-comment .heading small", ["On new lines 6–7"]);
    await page.getByLabel("Comment", { exact: true }).fill("long ".repeat(3300));
    await shoot("review-phone");
    await rig.fitsWidth();

    await page.route("**/attachments?*", (route) => route.abort(), { times: 1 });
    await press("Send comments");
    await see("Not sent.", ".send-bar");
    await press("Send comments");
    assert.match(JSON.stringify((await model.next()).heard.at(-1)), /I have 1 comment.*message\.txt/);
    await reads(".line-comment", []);
  },
  { device: PHONE },
);

check("of 5,000 changed files only those in sight are read, and the reader's place is kept", async (rig) => {
  const { page, open, say, press, see } = rig;
  await open("Begin");
  await turn(rig, "mkdir many; for n in $(seq 1001 5999); do echo $n >many/$n; done; seq 1500 >zebra");
  const read = new Set();
  page.on("request", (it) => new URL(it.url()).searchParams.getAll("path").forEach((path) => read.add(path)));
  await press("Changes");
  await see("5,000 files changed");
  await see("1001", ".change .added");
  await press("Changed files");
  await page.getByRole("treeitem", { name: "many" }).focus();
  for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
  await press("Show more (500 lines left)");
  const line = (/** @type {number} */ number) => gutter(file(rig, "zebra"), `added line ${number}`);
  await line(1200).evaluate((it) => it.scrollIntoView({ block: "center" }));
  await line(1200).click();
  await page.keyboard.insertText("Half a");
  const { y } = (await line(1200).boundingBox()) ?? {};

  await say("Go on");
  await page.getByLabel("Comment", { exact: true }).focus();
  await turn(rig, "seq 300 >yak; seq -f 'new %g' 40 | cat - zebra >next; mv next zebra");
  await see("On new line 1240");
  await page.keyboard.insertText(" thought");
  assert.equal(await page.getByLabel("Comment", { exact: true }).inputValue(), "Half a thought");
  assert.equal((await line(1240).boundingBox())?.y, y);
  assert(read.size < 200, `${read.size} files were read`);
});
