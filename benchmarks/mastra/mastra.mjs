// Mastra's side of the benchmark. Install first: npm ci --prefix tests/mastra/node
import { parseArgs } from "node:util";
import { openStore } from "../../tests/mastra/node/stores.mjs";

const USAGE = `usage: node mastra.mjs init STORE
       node mastra.mjs prune STORE [--max-age 30d] [--batch-size 1000]
STORE is a libSQL file, a postgresql:// URL, or a mongodb:// URL that names a database.
init creates Mastra's schema, and the index that Mastra prunes mastra_messages by.
prune times Mastra's prune() on mastra_messages. Both print one line of JSON.`;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { "max-age": { type: "string", default: "30d" }, "batch-size": { type: "string", default: "1000" } },
});
const [command, url] = positionals;
if (!["init", "prune"].includes(command) || !url) {
  console.error(USAGE);
  process.exit(2);
}

const messages = { maxAge: values["max-age"], batchSize: Number(values["batch-size"]) };
const store = await openStore({ url, retention: { memory: { messages } } });
const started = performance.now();
// Only prune() builds the index, and with no batches it deletes nothing.
const [result] = await store.prune(command === "init" ? { maxBatches: 0 } : {});
const seconds = (performance.now() - started) / 1000;
await store.close();
// Mastra logs a failure and returns no result for the domain.
if (!result) throw new Error("Mastra's prune() failed");
console.log(JSON.stringify({ ...result, seconds }));
