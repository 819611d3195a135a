// Real workflows, so that the tests meet the snapshots and journals that Mastra's engine writes.
import { Mastra } from "@mastra/core";
import { createStep, createWorkflow } from "@mastra/core/workflows";
import { z } from "zod";

const schemas = { inputSchema: z.any(), outputSchema: z.any(), stateSchema: z.any() };

const approve = createStep({
  id: "approve",
  ...schemas,
  async execute(step) {
    if (step.inputData.ask && !step.resumeData) return step.suspend({});
    return { customer: (await step.getState()).customer };
  },
});

export function workflows(storage, { journal }) {
  const define = (id, options) => createWorkflow({ id, ...schemas, options }).then(approve).commit();
  const defined = { snapshot: define("snapshot") };
  if (journal) defined.journal = define("journal", { storageVersion: 2 });
  const mastra = new Mastra({ storage, workflows: defined, logger: false });
  return Object.keys(defined).map((id) => mastra.getWorkflow(id));
}

export async function start(workflow, runId, { ask }) {
  const run = await workflow.createRun({ runId });
  return run.start({ inputData: { ask }, initialState: { customer: runId } });
}
