// A Chat Completions server on loopback, whose every token the test gives.

import { on, once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

export class Call {
  #response;
  #tools = 0;

  /** @param {any} body @param {import("node:http").ServerResponse} response */
  constructor(body, response) {
    this.body = body;
    /** What the user has said so far. @type {string[]} */
    this.heard = body.messages
      .filter((/** @type {any} */ it) => it.role === "user")
      .map((/** @type {any} */ it) => it.content);
    this.#response = response.setHeader("content-type", "text/event-stream");
  }

  /** @param {object} delta @param {string | null} reason @param {object} [usage] */
  #send(delta, reason = null, usage) {
    this.#response.write(
      `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason: reason }], usage })}\n\n`,
    );
    return this;
  }

  /** @param {string} content */
  text(content) {
    return this.#send({ content });
  }

  /** @param {string} text */
  reasoning(text) {
    return this.#send({ reasoning_content: text });
  }

  /** @param {string} name @param {object} input */
  tool(name, input) {
    const call = { name, arguments: JSON.stringify(input) };
    return this.#send({
      tool_calls: [{ index: this.#tools++, id: crypto.randomUUID(), type: "function", function: call }],
    });
  }

  /** @param {object} usage */
  end(usage = { prompt_tokens: 4000, completion_tokens: 200 }) {
    this.#send({}, this.#tools ? "tool_calls" : "stop", usage);
    this.#response.end("data: [DONE]\n\n");
  }

  /** Ends the stream with no finish. */
  cut() {
    this.#response.end();
  }

  /** @param {number} status @param {string} message */
  refuse(status, message) {
    this.#response
      .writeHead(status, { "content-type": "application/json" })
      .end(JSON.stringify({ error: { message } }));
  }
}

/** @param {import("node:http").Server} server */
export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

export async function startModel() {
  const server = createServer();
  const requests = on(server, "request");
  return {
    url: `${await listen(server)}/v1`,
    /** Waits for the next call. */
    async next() {
      const [request, response] = (await requests.next()).value;
      return new Call(await json(request), response);
    },
    close: () => server.close().closeAllConnections(),
  };
}
