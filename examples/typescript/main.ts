// Has an agent write a script, tries the script, and prints it. docs/guides/ci.md says how to run this.

import createClient from "openapi-fetch";
import type { components, paths } from "./towline.d.ts";

type Schemas = components["schemas"];

function ok<T>({ data, error, response }: { data?: T; error?: Schemas["Refusal"]; response: Response }): T {
  if (!response.ok) throw new Error(error?.error ? `${error.error}: ${error.message}` : `HTTP ${response.status}`);
  return data as T;
}

const { TOWLINE_URL, TOWLINE_TOKEN } = process.env;
if (!TOWLINE_URL || !TOWLINE_TOKEN) throw new Error("Set TOWLINE_URL and TOWLINE_TOKEN.");
const client = createClient<paths>({ baseUrl: TOWLINE_URL, headers: { Authorization: `Bearer ${TOWLINE_TOKEN}` } });

const task = "Write count.sh, which prints the number of words in its standard input.";
const settings: Schemas["CoderSettings"] = { instructions: "Use only POSIX sh.", max_steps: 20, unattended: true };
let result: Schemas["AgentResult"] = ok(await client.POST("/api/agents", { body: { task, agent: settings } }));
const path = { id: result.agent.id };
try {
  while (result.agent.status === "starting" || result.agent.status === "running") {
    result = ok(await client.GET("/api/agents/{id}/result", { params: { path, query: { wait: 60 } } }));
  }
  const { status, failure } = result.agent;
  if (status !== "completed") throw new Error(`The agent is ${status}: ${failure?.message ?? "it was stopped"}`);
  console.log(result.answer ?? "");

  ok(
    await client.PUT("/api/agents/{id}/files", {
      params: { path, query: { path: "words.txt" } },
      body: new Blob(["one two three\n"]),
      // Without these two, the body would be sent as JSON.
      bodySerializer: (bytes) => bytes,
      headers: { "Content-Type": "application/octet-stream" },
    }),
  );
  const command = "sh count.sh < words.txt";
  const ran = ok(await client.POST("/api/agents/{id}/exec", { params: { path }, body: { command } }));
  if (ran.exitCode !== 0) throw new Error(`count.sh failed: ${ran.stderr}`);
  console.log(`It counts ${ran.stdout.trim()} words.`);

  const params = { path, query: { path: "count.sh" } };
  process.stdout.write(ok(await client.GET("/api/agents/{id}/files", { params, parseAs: "text" })));
} finally {
  ok(await client.DELETE("/api/agents/{id}", { params: { path } }));
}
