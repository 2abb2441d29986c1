// Uses the small server's tools at the URL given, with the protocol's own SDK, and prints what it saw as JSON.
// The second argument is `legacy` for the handshake, or `auto` for the newest revision that the server has.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, mode] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
const changed = (list) => new Promise((done) => client.setNotificationHandler(`notifications/${list}/list_changed`, done));

// With the handshake the SDK opens its stream of notifications in the background.
const streaming = Promise.withResolvers();
const watched = async (url, init) => {
  const response = await fetch(url, init);
  if (init.method === "GET") streaming.resolve();
  return response;
};
const requestInit = { headers: { "X-Key": "open-sesame" } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit, fetch: watched }));
await (mode === "legacy" ? streaming.promise : client.listen({ toolsListChanged: true, resourcesListChanged: true }));

const seen = { version: client.getNegotiatedProtocolVersion() };
seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
seen.greeting = (await client.callTool({ name: "s__greet", arguments: { who: "Ada" } })).content[0].text;
seen.note = (await client.readResource((await client.listResources()).resources[0])).contents[0].text;

const called = changed("resources");
const cancelled = changed("tools");
const stop = new AbortController();
client.callTool({ name: "s__greet", arguments: { who: "nobody" } }, { signal: stop.signal }).catch(() => {});
await called;
stop.abort();
await cancelled;

console.log(JSON.stringify(seen));
await client.close();
