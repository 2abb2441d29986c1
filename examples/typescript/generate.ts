// Writes towline.d.ts from the OpenAPI document at the given path. openapi-typescript's own command would type bytes as strings.

import { readFile, writeFile } from "node:fs/promises";
import openapiTS, { astToString } from "openapi-typescript";
import ts from "typescript";

const document = await readFile(process.argv[2] ?? "../../docs/openapi.json", "utf8");
const types = await openapiTS(document, {
  transform: (schema) => (schema.format === "binary" ? ts.factory.createTypeReferenceNode("Blob") : undefined),
});
await writeFile("towline.d.ts", astToString(types));
