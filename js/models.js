// Get Missing Models. The server knows the models by name, so no address in a workflow is ever used.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { toast } from "./nodes.js";
import { MENU, button, element, openPanel } from "./panel.js";

const PANEL = "mvedit-models";
const [MUTED, BYPASSED] = [2, 4];
let isDownloading = false;

function activeNodes(graph) {
  return graph.nodes
    .filter((node) => node.mode !== MUTED && node.mode !== BYPASSED)
    .flatMap((node) => [node, ...(node.subgraph ? activeNodes(node.subgraph) : [])]);
}

async function missingModels(nodes) {
  const inputs = (node) =>
    Object.fromEntries((node.widgets ?? []).filter((w) => typeof w.value !== "object").map((w) => [w.name, w.value]));
  const graph = { ...nodes.map((node) => ({ class_type: node.type, inputs: inputs(node) })) };
  const response = await api.fetchApi("/mvedit/models/missing", { method: "POST", body: JSON.stringify({ graph }) });
  return response.json();
}

async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function createRow(model) {
  const status = element("div", "opacity: 0.75; font-size: 12px; overflow-wrap: anywhere", {
    textContent: `Licence: ${model.licence ?? "see its page"}`,
  });
  const bar = element("progress", "width: 100%; height: 8px; display: none", { value: 0 });
  const link = element("a", "color: inherit", { textContent: model.name, href: model.page, target: "_blank" });
  const root = element("div", "margin-bottom: 8px");
  root.append(link, status, bar);

  /** Resolves to whether the model has arrived. */
  async function download(signal) {
    const megabytes = (bytes) => Math.round(bytes / 1e6).toLocaleString();
    let last = { error: "The connection to ComfyUI broke. Try again to resume." };
    status.textContent = "Starting";
    bar.style.display = "block";
    try {
      const address = `/mvedit/models/download/${encodeURIComponent(model.name)}`;
      for await (const line of jsonLines(await api.fetchApi(address, { method: "POST", signal }))) {
        if (line.done === undefined) last = line;
        else status.textContent = `${megabytes(line.done)} of ${megabytes(line.total)} MB`;
        if (line.total) bar.value = line.done / line.total;
      }
    } catch {
      // `last` says so.
    }
    bar.style.display = "none";
    status.textContent = last.error ?? `Saved in ${model.folder}`;
    return !last.error;
  }

  return { root, download };
}

function offer(models) {
  const panel = openPanel(PANEL, "Models that this workflow lacks");
  let pending = models.map(createRow);
  const summary = element("p", "margin: 0 0 10px", {
    textContent: "They come from huggingface.co or github.com, into ComfyUI's models folder. A download that stops will resume.",
  });
  const start = button("Download all", async () => {
    isDownloading = start.disabled = true;
    panel.closer.textContent = "Cancel";
    const failed = [];
    for (const row of pending) if (panel.signal.aborted || !(await row.download(panel.signal))) failed.push(row);
    pending = failed;
    await app.extensionManager.command.execute("Comfy.RefreshNodeDefinitions");
    app.canvas.setDirty(true, true);
    isDownloading = start.disabled = false;
    panel.closer.textContent = "Close";
    start.textContent = "Try again";
    if (!failed.length) start.remove();
    summary.textContent = failed.length ? `${failed.length} could not be downloaded.` : "All are in place. Run the workflow.";
  });
  panel.body.append(summary, ...pending.map((row) => row.root));
  panel.actions.prepend(start);
}

async function check(wasAsked) {
  if (isDownloading) return;
  const nodes = activeNodes(app.rootGraph);
  const models = wasAsked || nodes.some((node) => node.type.startsWith("MVEdit")) ? await missingModels(nodes) : [];
  if (models.length) return offer(models);
  document.getElementById(PANEL)?.close();
  const detail = "This workflow lacks none of the models that MVEdit knows.";
  if (wasAsked) toast("info", "MVEdit", detail, 6000);
}

app.registerExtension({
  name: "MVEdit.Models",
  commands: [{ id: "MVEdit.GetMissingModels", label: "Get Missing Models", function: () => check(true) }],
  menuCommands: [{ path: MENU, commands: ["MVEdit.GetMissingModels"] }],
  afterConfigureGraph() {
    check(false);
  },
});
