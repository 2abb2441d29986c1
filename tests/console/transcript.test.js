// How the conversation and the work are shown.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { PHONE, check } from "./rig.js";

const BEFORE = `/** One page of the orders, newest first. */
export function page(orders: Order[], index: number, size = 20) {
  const start = index * size;
  return orders.slice(start, start + size + 1);
}
`;

const ANSWER = `The slice took **one order too many**, so each page repeated the next one's first. It now ends at \`start + size\`:

\`\`\`ts
expect(page(orders, 0)).toHaveLength(20); // was 21
\`\`\`

`;

/** Gives the stand-in for GitHub a new branch with the faulty file. */
async function branch() {
  const name = crypto.randomUUID();
  const script = `cd "$(mktemp -d)" && trap 'rm -r "$PWD"' EXIT && git init -q && mkdir src && printf %s "$1" > src/orders.ts
    git add . && git -c user.name=Test -c user.email=test@example.com commit -qm orders && git push -q "$2" HEAD:refs/heads/$3`;
  const remote = `${process.env.TOWLINE_GITHUB_URL?.replace("//", "//test:token@")}/acme/shop.git`;
  await promisify(execFile)("sh", ["-ec", script, "sh", BEFORE, remote, name], { env: { PATH: process.env.PATH } });
  return name;
}

/** @type {Parameters<typeof check>[1]} */
async function session({ server, model, page, box, open, press, reads, see }) {
  await server.api("POST", "/agents", { task: "true", title: "Upgrade the payment client", model: "shell" });
  await server.api("POST", "/agents", { task: "sleep 600", title: "Find the slow checkout query", model: "shell" });
  const start = { title: "Fix paging in the order list", repository: "acme/shop" };
  await open("The last order of each page shows up again on the next. Fix it.", { ...start, ref: await branch() });
  (await model.next()).reasoning("An *off-by-one*, most likely.").tool("read_file", { path: "src/orders.ts" }).end();
  const edit = { path: "src/orders.ts", old: BEFORE.split("\n").slice(2, 5).join("\n") };
  const editing = (await model.next()).tool("edit_file", { ...edit, new: edit.old.replace(" + 1", "") });
  editing.tool("bash", { command: "grep -n slice src/*.ts" }).end();
  const answer = await model.next();
  for (const token of ANSWER.split(/(?<= )/)) answer.text(token);
  answer.text("Next I will check the other callers.");
  await reads(".prose strong", ["one order too many"]);
  await reads(".prose pre .comment", ["// was 21"]);
  await reads(".tool :is(.removed, .added)", [
    "return orders.slice(start, start + size + 1);",
    "return orders.slice(start, start + size);",
  ]);
  await see("check the other callers.");
  await box.fill("Then add a test for the last page");
  await press("Queue");
  await page.locator(".waiting .tag:not(.sending)").waitFor();
}

check("a turn is shown as it streams", async (rig) => {
  const { page, press, reads, see, shoot } = rig;
  await session(rig);
  await press("Changes");
  await see("1 file changed");
  await page.locator(".change .added").first().waitFor();
  await shoot("session");
  await reads(".reasoning em", []);
  await page.getByText("Reasoning").click();
  await reads(".reasoning em", ["off-by-one"]);
  await page.locator("summary", { hasText: "Read" }).click();
  await see("newest first", ".tool[open]");
});

check(
  "all fits a phone",
  async (rig) => {
    const { page, press, see, shoot } = rig;
    /** @param {string} name */
    const fits = async (name) => {
      await rig.fitsWidth();
      await shoot(`phone-${name}`);
    };
    await page.getByRole("link", { name: "New agent" }).click();
    await see("What should an agent do?");
    await fits("start");
    await session(rig);
    await fits("chat");
    assert(await page.getByText("Latest").isHidden());
    await press("Changes");
    await page.locator(".change .added").first().waitFor();
    await fits("changes");
    await page.getByRole("link", { name: "Agents" }).click();
    await see("Fix paging", ".list");
    await fits("list");
  },
  { device: PHONE },
);

check("a tool of any name and input is shown", async ({ model, open, reads, shoot }) => {
  await open("Begin");
  const call = (await model.next()).tool("constructor", { title: "Look it up", depth: 2 });
  call.tool("bash", { command: "printf '\\033[31mred\\033[0m\\n10%%\\r100%%\\n'; seq 30" }).end();
  await model.next();
  await reads(".tool summary b", ["constructor", "Run"]);
  await reads(".tool.failed :is(summary code, .asked)", ["Look it up", '{\n  "title": "Look it up",\n  "depth": 2\n}']);
  await reads(".tool:not(.failed) .output", ["red\n100%Show 22 more lines23\n24\n25\n26\n27\n28\n29\n30"]);
  await shoot("tools");
});

check("the end is followed unless the reader has scrolled up", async ({ model, page, open, press, see }) => {
  await open("Begin");
  const call = (await model.next()).text(`${"A line.\n\n".repeat(100)}First end`);
  const atEnd = () => page.locator(".scroller").evaluate((it) => it.scrollHeight - it.scrollTop - it.clientHeight < 2);
  const inView = (/** @type {string} */ text) =>
    page.waitForFunction((text) => {
      const last = document.querySelector(".prose p:last-child");
      return last?.textContent === text && last.getBoundingClientRect().bottom < innerHeight;
    }, text);
  await inView("First end");
  await page.locator(".scroller").evaluate((it) => it.scrollTo(0, 500));
  await see("Latest");
  call.text(`\n\n${"More.\n\n".repeat(50)}Second end`);
  await see("Second end");
  assert.equal(await page.locator(".scroller").evaluate((it) => it.scrollTop), 500);
  await press("Latest");
  assert(await atEnd());
  call.text(`\n\n${"More.\n\n".repeat(50)}Third end`);
  await inView("Third end");
});

check("the end is still followed after the transcript shrinks and grows within one frame", async (rig) => {
  const { model, page, open, reads, see } = rig;
  await open("Begin");
  const call = (await model.next()).text("A line.\n\n".repeat(80));
  await reads(".prose p", Array(80).fill("A line."));
  const isAtEnd = () => {
    const { scrollHeight, scrollTop, clientHeight } = /** @type {Element} */ (document.querySelector(".scroller"));
    return scrollHeight - scrollTop - clientHeight < 2;
  };
  await page.waitForFunction(isAtEnd);
  // As on a busy machine, more arrives between the render that takes "Working" away and the last frame's scroll event.
  await page.locator(".activity").evaluate((activity) => {
    const grow = () => {
      activity.getBoundingClientRect();
      activity.style.height = "400px";
      activity.closest(".scroller")?.dispatchEvent(new Event("scroll"));
    };
    new MutationObserver(grow).observe(activity, { childList: true });
  });
  call.end();
  await see("Done", ".top");
  await page.locator(".activity[style]").waitFor({ state: "attached" });
  await page.waitForFunction(isAtEnd);
});

check("a long transcript opens at its end, and scrolls back to its start in order", async (rig) => {
  const { server, model, page, open, reads, see } = rig;
  const agent = await open("Begin");
  const numbers = Array.from({ length: 120 }, (_, number) => number);
  let call = await model.next();
  // All are sent first, so the order of the rows' making is far from that of the conversation.
  for (const number of numbers)
    await server.api("POST", `${agent}/messages`, { text: `ask ${number}`, delivery: "queue" });
  await page.reload();
  await reads(
    ".waiting li p",
    numbers.map((number) => `ask ${number}`),
  );
  for (const number of [-1, ...numbers]) {
    call.text(`answer ${number}`).end();
    if (number < 119) call = await model.next();
  }
  const all = ["Begin", "answer -1", ...numbers.flatMap((number) => [`ask ${number}`, `answer ${number}`])];
  for (const shown of [100, 50]) {
    await reads("article p", all.slice(-shown));
    await see("Done");
    await page.waitForFunction(() => {
      document.querySelector(".scroller")?.scrollTo(0, 0);
      return document.querySelector("article:not([hidden]) p")?.textContent === "Begin";
    });
    await reads("article p", all);
    await page.reload();
  }
});
