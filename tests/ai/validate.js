// Exits with an error unless each transcript in the given JSON file is valid in both releases of the AI SDK.

import { readFileSync } from "node:fs";
import * as six from "ai-6";
import * as seven from "ai-7";

for (const messages of JSON.parse(readFileSync(process.argv[2], "utf8"))) {
  await six.validateUIMessages({ messages });
  await seven.validateUIMessages({ messages });
}
