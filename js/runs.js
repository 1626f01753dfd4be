// Which open workflow each run belongs to, and the share of it that ComfyUI shows as its total.
import { api } from "../../scripts/api.js";
import { openWorkflow } from "./nodes.js";

const LOOPS_SHARE = 0.9;
const runs = new Map();
let beingQueued = null;

/** Returns a run's `workflow` and API `graph`. A run that another page queued has neither. */
export function runOf(id) {
  // The first events can come before the reply that names the run.
  if (!runs.has(id)) runs.set(id, beingQueued ?? { graph: {} });
  return runs.get(id);
}

const queuePrompt = api.queuePrompt;
api.queuePrompt = async function (number, data, ...rest) {
  const run = (beingQueued = { workflow: openWorkflow(), graph: data.output });
  try {
    const reply = await queuePrompt.call(this, number, data, ...rest);
    runs.set(reply.prompt_id, run);
    return reply;
  } catch (error) {
    document.dispatchEvent(new CustomEvent("mvedit:refused", { detail: error.response?.node_errors ?? {} }));
    throw error;
  } finally {
    beingQueued = null;
  }
};

// The total counts the nodes that have reported a result, and a loop's nodes never do.
api.addEventListener("mvedit.steps", ({ detail }) => {
  const run = runOf(detail.prompt_id);
  if (detail.done === 0) run.loopsBegun = (run.loopsBegun ?? 0) + 1;
  const ids = Object.keys(run.graph);
  const loops = ids.filter((id) => run.graph[id].class_type === "MVEditLoopClose").length;
  const share = (LOOPS_SHARE * (run.loopsBegun - 1 + detail.done / detail.total)) / loops;
  const nodes = ids.slice(0, Math.floor(share * ids.length));
  if (nodes.length) api.dispatchCustomEvent("execution_cached", { prompt_id: detail.prompt_id, nodes });
});
