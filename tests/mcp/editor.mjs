// An editor on the Agent Client Protocol's own library. tests/cli/editor.rs scripts the model for it.
// Arguments: the towline binary, a repository, a picture in Base64, and an MCP server as JSON.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable, Writable } from "node:stream";

import * as acp from "@agentclientprotocol/sdk";
import schema from "@agentclientprotocol/sdk/schema/v1/schema.json" with { type: "json" };
import Ajv from "ajv/dist/2020.js";

const [towline, cwd, picture, server] = process.argv.slice(2);
const mcpServers = [JSON.parse(server)];
const { initialize, session } = acp.methods.agent;
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(schema, "acp");

/**
 * The library drops or mends what it cannot read, so each message is also held against the schema as it came.
 * @param {string} type
 * @param {unknown} value
 */
function check(type, value) {
  assert(ajv.validate({ $ref: `acp#/$defs/${type}` }, value), `${ajv.errorsText()} in ${JSON.stringify(value)}`);
}

/**
 * Runs one `towline acp` until `work` has returned.
 * @template T
 * @param {(call: (method: string, params: object) => Promise<any>, updates: acp.SessionUpdate[]) => Promise<T>} work
 * @returns {Promise<T>}
 */
async function withEditor(work) {
  const child = spawn(towline, ["acp", "--context-tokens", "100000"], { stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const { readable, writable } = acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  const checked = new TransformStream({
    transform(message, controller) {
      if (message.method) check("SessionNotification", message.params);
      controller.enqueue(message);
    },
  });
  /** @type {acp.SessionUpdate[]} */
  const updates = [];
  const result = await acp
    .client({ name: "test" })
    .onNotification(acp.methods.client.session.update, async ({ params, agent }) => {
      updates.push(params.update);
      const isWaiting = params.update.status === "in_progress" && JSON.stringify(params.update).includes("begun");
      if (isWaiting) await agent.notify(session.cancel, { sessionId: params.sessionId });
    })
    .connectWith({ readable: readable.pipeThrough(checked), writable }, async (agent) => {
      /** @type {(method: string, params: object) => Promise<any>} */
      const call = async (method, params) => {
        const response = await agent.request(method, params);
        const types = Object.keys(schema.$defs).filter((type) => schema.$defs[type]["x-method"] === method);
        check(types.find((type) => type.endsWith("Response")), response);
        return response;
      };
      const { agentCapabilities } = await call(initialize, { protocolVersion: acp.PROTOCOL_VERSION });
      assert(agentCapabilities.loadSession && agentCapabilities.promptCapabilities.image);
      return work(call, updates);
    });
  child.stdin.end();
  assert.deepEqual(await exited, [0, null]);
  return result;
}

/** @type {(text: string) => acp.ContentBlock[]} */
const say = (text) => [{ type: "text", text }];

/** @type {(updates: acp.SessionUpdate[], kinds: string[]) => void} */
function expectKinds(updates, kinds) {
  const seen = new Set(updates.map((update) => update.sessionUpdate));
  assert.deepEqual(kinds.filter((kind) => !seen.has(kind)), []);
}

const sessionId = await withEditor(async (call, updates) => {
  const { sessionId } = await call(session.new, { cwd, mcpServers });
  await call(session.setConfigOption, { sessionId, configId: "effort", value: "low" });
  const prompt = [...say("Change it"), { type: "image", mimeType: "image/png", data: picture }];
  assert.equal((await call(session.prompt, { sessionId, prompt })).stopReason, "end_turn");
  assert.equal((await call(session.prompt, { sessionId, prompt: say("yes") })).stopReason, "cancelled");
  assert.match(JSON.stringify(updates), /Hello, Ada/);
  expectKinds(updates, ["available_commands_update", "agent_thought_chunk", "tool_call_update", "usage_update"]);
  return sessionId;
});

await withEditor(async (call, updates) => {
  const { sessions } = await call(session.list, { cwd });
  assert.deepEqual(sessions.map((listed) => listed.sessionId), [sessionId]);
  const { configOptions } = await call(session.load, { sessionId, cwd, mcpServers });
  assert.deepEqual(configOptions.map((option) => option.currentValue), ["openai/scripted", "low"]);
  assert.equal((await call(session.prompt, { sessionId, prompt: say("/apply") })).stopReason, "end_turn");
  expectKinds(updates, ["user_message_chunk", "agent_message_chunk", "tool_call", "plan", "session_info_update"]);
  assert(updates.some((update) => update.content?.[0]?.type === "diff" && update.content[0].path === `${cwd}/a.txt`));
});

console.log("all as expected");
