// Shows what the pack has to say: notices, and mistakes on the node that is at fault.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { after, nodesOnPath, openWorkflow, toast } from "./nodes.js";
import { runOf } from "./runs.js";

const [PADDING, LINE, FONT] = [10, 20, "16px sans-serif"];
let running = null;
let clear = () => {};

function wrapped(context, text, width) {
  const lines = [""];
  for (const word of text.split(/\s+/)) {
    const longer = `${lines.at(-1)} ${word}`.trim();
    if (context.measureText(longer).width > width && lines.at(-1)) lines.push(word);
    else lines[lines.length - 1] = longer;
  }
  return lines;
}

function drawMistake(context) {
  if (!this.mveditMistake) return;
  context.save();
  context.font = FONT;
  const width = Math.max(this.size[0], 360);
  const lines = wrapped(context, this.mveditMistake, width - 2 * PADDING);
  const height = lines.length * LINE + 2 * PADDING;
  const top = -LiteGraph.NODE_TITLE_HEIGHT - 8 - height;
  context.fillStyle = "#a11d1d";
  context.beginPath();
  context.roundRect(0, top, width, height, 8);
  context.fill();
  Object.assign(context, { fillStyle: "white", textAlign: "left", textBaseline: "top" });
  lines.forEach((line, index) => context.fillText(line, PADDING, top + PADDING + index * LINE));
  context.restore();
}

function showMistake(id, text, isInView = true) {
  clear();
  const nodes = isInView ? nodesOnPath(id) : [];
  const dismiss = toast("error", nodes.at(-1)?.title ?? "MVEdit", text);
  for (const node of nodes) {
    if (!("mveditMistake" in node)) after(node, "onDrawForeground", drawMistake);
    node.mveditMistake = node === nodes.at(-1) ? text : `${nodes.at(-1).title}: ${text}`;
    if (node.graph === app.canvas.graph) app.canvas.bringToFront(node);
  }
  app.canvas.setDirty(true, true);
  clear = () => {
    dismiss();
    for (const node of nodes) node.mveditMistake = null;
    app.canvas.setDirty(true, true);
  };
}

function onError({ detail }) {
  const run = runOf(detail.prompt_id);
  // ComfyUI blames Loop Close for whatever fails inside its loop.
  if (run.graph[detail.node_id]?.class_type === "MVEditLoopClose" && running in run.graph) {
    Object.assign(detail, { node_id: running, node_type: run.graph[running].class_type });
  }
  if (!/\.recon\.\w+\.\w+\.\w+Error$/.test(detail.exception_type)) return;
  detail.traceback = [];
  showMistake(detail.node_id, detail.exception_message.trim(), run.workflow === openWorkflow());
}

function onRefusal({ detail }) {
  for (const [id, { class_type, errors }] of Object.entries(detail)) {
    const error = errors.find(({ type }) => type === "custom_validation_failed");
    if (error && class_type.startsWith("MVEdit")) return showMistake(id, error.details.replace(/^\w+ - /, ""));
  }
}

app.registerExtension({
  name: "MVEdit.Notices",
  setup() {
    api.addEventListener("mvedit.notice", ({ detail }) => toast("warn", "MVEdit", detail.text, 30000));
    api.addEventListener("executed", ({ detail }) => {
      // A node inside a subgraph cannot show its own.
      const [node, text] = [nodesOnPath(detail.node).at(-1), detail.output?.text?.[0]];
      if (text && node?.type.startsWith("MVEdit") && node.graph !== app.canvas.graph) toast("info", node.title, text, 15000);
    });
    api.addEventListener("execution_start", () => clear());
    api.addEventListener("executing", ({ detail }) => (running = detail ?? running));
    api.addEventListener("execution_error", onError, { capture: true });
    document.addEventListener("mvedit:refused", onRefusal);
  },
});
