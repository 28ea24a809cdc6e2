// Writes src/api.ts from the OpenAPI document. With --check it fails if that file is stale.
import { readFileSync, writeFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

const target = new URL("../src/api.ts", import.meta.url);
const { components } = JSON.parse(readFileSync(new URL("../../../docs/openapi.json", import.meta.url), "utf8"));

// A schema with no type takes any JSON, and the generator would make it an object.
for (const schema of Object.values(components.schemas)) {
  for (const property of Object.values(schema.properties ?? {})) {
    if (!property.type && !property.$ref) property.tsType = "unknown";
  }
}
const properties = Object.fromEntries(
  Object.keys(components.schemas).map((name) => [name, { $ref: `#/components/schemas/${name}` }]),
);
const text = await compile({ type: "object", properties, components }, "Schemas", {
  bannerComment: "// Generated from docs/openapi.json by `npm run types`. Do not edit.",
  additionalProperties: false,
  ignoreMinAndMaxItems: true,
});

if (!process.argv.includes("--check")) {
  writeFileSync(target, text);
} else if (readFileSync(target, "utf8") !== text) {
  console.error("src/api.ts is stale: run npm run types");
  process.exit(1);
}
