// The Live View node: each pass's denoised views above the 3D result, with a scrubber.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { addElement, after, openWorkflow } from "./nodes.js";
import { element } from "./panel.js";
import { runOf } from "./runs.js";

/** The latest loop of each open workflow: its run's `id`, its `passes`, and any early `ending`. */
const loops = new WeakMap();
const views = new Set();

function timeLeft({ passes, ending }) {
  // Later steps have fewer views, so the last few are the best guide.
  const [pass, earlier] = [passes.at(-1), passes.at(-4) ?? passes[0]];
  if (pass.done === pass.total) return "done";
  if (ending) return ending;
  if (earlier === pass) return "starting";
  const seconds = Math.round(((pass.time - earlier.time) / (pass.done - earlier.done)) * (pass.total - pass.done) / 1000);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")} left`;
}

function createView() {
  const status = element("div");
  const picture = element("img", "flex: 1; min-height: 0; object-fit: contain; visibility: hidden", {
    alt: "Denoised views above, the 3D result below",
  });
  const scrubber = element("input", "width: 100%", { type: "range", min: 0, max: 0, ariaLabel: "Step" });
  const root = element("div", "display: flex; flex-direction: column; gap: 4px; font: 13px sans-serif", {
    className: "mvedit-live",
  });
  root.append(status, picture, scrubber);

  function show() {
    const loop = loops.get(openWorkflow());
    const pass = loop?.passes[scrubber.valueAsNumber];
    picture.style.visibility = pass?.picture ? "visible" : "hidden";
    if (!pass) return (status.textContent = "Run the workflow to watch its loop.");
    const left = pass === loop.passes.at(-1) ? ` · ${timeLeft(loop)}` : "";
    status.textContent = `Step ${pass.done} of ${pass.total} · ${pass.phase} · ${pass.views} views${left}`;
    if (pass.picture) picture.src = pass.picture;
  }

  function update() {
    const count = loops.get(openWorkflow())?.passes.length ?? 0;
    const follows = scrubber.value === scrubber.max || count === 1;
    scrubber.max = Math.max(count - 1, 0);
    if (follows) scrubber.value = scrubber.max;
    show();
  }

  scrubber.oninput = show;
  return { root, update };
}

const updateAll = () => views.forEach((view) => view.update());

function onStep({ detail }) {
  // After a reload of the page, the run can only be the open workflow's.
  const workflow = (runOf(detail.prompt_id).workflow ??= openWorkflow());
  if (detail.done === 0 || !loops.has(workflow)) loops.set(workflow, { id: detail.prompt_id, passes: [] });
  loops.get(workflow).passes.push({ ...detail, time: performance.now() });
  updateAll();
}

const onEnd = (ending) => ({ detail }) => {
  const loop = loops.get(runOf(detail.prompt_id).workflow);
  if (loop?.id === detail.prompt_id) loop.ending = ending;
  updateAll();
};

app.registerExtension({
  name: "MVEdit.LiveView",
  setup() {
    api.addEventListener("mvedit.steps", onStep);
    api.addEventListener("execution_interrupted", onEnd("cancelled"));
    api.addEventListener("execution_error", onEnd("stopped"));
    app.extensionManager.workflow.$subscribe(updateAll);
  },
  nodeCreated(node) {
    if (node.comfyClass !== "MVEditLiveView") return;
    const view = createView();
    after(addElement(node, "live", view.root, { getMinHeight: () => 220 }), "onRemove", () => views.delete(view));
    views.add(view);
    view.update();
  },
});
