// node main.mjs COMMAND '{"url": ...}' runs one command on a store; the last line printed is its JSON answer.
import { mock } from "node:test";
import { DAY, seed, writeRows } from "./seed.mjs";
import { openStore } from "./stores.mjs";
import { workflows } from "./workflows.mjs";

function setClock(now) {
  mock.timers.reset();
  mock.timers.enable({ apis: ["Date"], now });
}

async function openVectors({ url, schema }) {
  const { PgVector } = await import("@mastra/pg");
  return new PgVector({ id: "vectors", connectionString: url, schemaName: schema });
}

const commands = {
  async seed({ cutoff, ...options }) {
    // V-next creates its partitions around the day of init().
    setClock(cutoff - 4 * DAY);
    const store = await openStore(options);
    await seed(store, cutoff, setClock);
    if (options.url.startsWith("postgres")) {
      const vectors = await openVectors(options);
      const ids = ["ancient", "last", "edge", "young", "never-stored", undefined];
      for (const indexName of ["memory_messages", "memory_messages_384", "documents"]) {
        await vectors.createIndex({ indexName, dimension: 2 });
        await vectors.upsert({
          indexName,
          ids: ids.map((id) => id ?? "no-message"),
          vectors: ids.map((_, index) => [1, index]),
          metadata: ids.map((id) => ({ message_id: id })),
        });
      }
    }
    return {};
  },

  async prune({ now, cutoff, ...options }) {
    setClock(cutoff - 4 * DAY);
    const store = await openStore(options);
    setClock(now);
    return store.prune();
  },

  // What an application does next: write, read, resume an old suspended run, and prune.
  async use(options) {
    const store = await openStore(options);
    const { memory, workflows: runs } = store.stores;
    await writeRows(store, "afterwards");
    const journal = runs.supportsRunJournal();
    const resumed = [];
    for (const flow of workflows(store, { journal })) {
      const run = await flow.createRun({ runId: "ancient-suspended" });
      resumed.push((await run.resume({ step: "approve", resumeData: { yes: true } })).result);
    }
    const texts = async (threadId) => (await memory.listMessages({ threadId })).messages.map(({ id }) => id);
    return {
      resumed,
      messages: [...(await texts("ancient")), ...(await texts("afterwards"))],
      inherited: journal ? await runs.loadWorkflowRunState({ workflowName: "family", runId: "young-child" }) : null,
      pruned: await store.prune(),
    };
  },
};

const [command, options] = process.argv.slice(2);
const answer = await commands[command](JSON.parse(options));
// Connection pools would keep the process alive.
process.stdout.write(`\n${JSON.stringify(answer)}\n`, () => process.exit());
