// A server on the protocol's own SDK that speaks only revision 2026-07-28: on its standard streams, or with the
// argument `http` on a port, whose URL it prints. Like the small server in the testkit, it says that its resources
// have changed when a greeting for nobody comes, and that its tools have when that is cancelled.

import { serve } from "@hono/node-server";
import { createMcpHandler, inputRequired, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";

const text = (text) => ({ content: [{ type: "text", text }] });
const http = process.argv[2] === "http" && createMcpHandler(build, { legacy: "reject" });

function build() {
  const server = new McpServer({ name: "stateless", version: "1" });
  const notify = http.notify ?? {
    toolsChanged: () => server.sendToolListChanged(),
    resourcesChanged: () => server.sendResourceListChanged(),
  };
  const inputSchema = z.object({ who: z.string().meta({ "x-mcp-header": "Who" }) });
  server.registerTool("greet", { inputSchema }, ({ who }, { mcpReq }) => {
    if (who !== "nobody") return text(`Hello, ${who}`);
    mcpReq.signal.addEventListener("abort", () => notify.toolsChanged());
    notify.resourcesChanged();
    return new Promise(() => {});
  });
  server.registerTool("primes", { outputSchema: z.array(z.number()) }, () => ({ content: [], structuredContent: [2, 3] }));
  server.registerTool("later", {}, ({ mcpReq }) =>
    mcpReq.requestState() ? text(`resumed from ${mcpReq.requestState()}`) : inputRequired({ requestState: "halfway" }),
  );
  server.registerResource("note", "note://one", {}, (uri) => ({ contents: [{ uri: uri.href, text: "noted" }] }));
  return server;
}

if (http) {
  serve({ fetch: http.fetch, hostname: "127.0.0.1", port: 0 }, ({ port }) => console.log(`http://127.0.0.1:${port}/mcp`));
} else {
  serveStdio(build, { legacy: "reject" });
}
