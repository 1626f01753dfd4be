// Load Asset shows its mesh and takes dropped files. Select Region lists that mesh's parts.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { addElement, after, widgetOf } from "./nodes.js";
import { button, element } from "./panel.js";
import { chooseAsset, uploadAsset } from "./upload.js";

const SETTINGS = ["file", "front", "up"];

async function summaryOf(loader) {
  const query = new URLSearchParams(SETTINGS.map((name) => [name, widgetOf(loader, name).value]));
  const response = await api.fetchApi(`/mvedit/asset?${query}`);
  return response.ok ? response.json() : { error: "The preview failed. ComfyUI's console says why." };
}

function previewParts(node, summary) {
  const problem = summary.error ?? summary.notice;
  const warning = problem ? [element("div", "color: #ff8f8f", { textContent: problem })] : [];
  if (summary.lacksFiles || summary.notice) warning.push(button("Upload its textures", () => chooseAsset(node)));
  if (summary.error) return warning;
  const [front, up] = SETTINGS.slice(1).map((name) => widgetOf(node, name).value);
  const captions = element("div", "display: flex; justify-content: space-around; opacity: 0.7");
  for (const text of [front === "none" ? "front not set" : `front ${front}`, "side", `from ${up}`]) {
    captions.append(element("span", "flex: 1; text-align: center", { textContent: text }));
  }
  const picture = element("img", "width: 100%; border-radius: 4px", { src: summary.picture, alt: "The mesh", draggable: false });
  return [...warning, picture, captions, element("div", "", { textContent: `${summary.facts}. ${summary.uvs}` })];
}

function setUpLoader(node) {
  const root = element("div", "display: flex; flex-direction: column; gap: 3px; overflow: auto; font: 13px sans-serif", {
    className: "mvedit-asset",
  });
  let latest;
  async function refresh() {
    const mine = (latest = Symbol());
    // A node that is being loaded gets its values a moment after it is made.
    await new Promise((resume) => setTimeout(resume, 100));
    if (mine !== latest || !node.graph) return;
    root.replaceChildren("Looking at the mesh…");
    const summary = await summaryOf(node).catch((error) => ({ error: error.message }));
    if (mine === latest) root.replaceChildren(...previewParts(node, summary));
  }

  node.addWidget("button", "upload mesh", null, () => chooseAsset(node), { serialize: false }).serialize = false;
  addElement(node, "asset", root, { getMinHeight: () => 200 });
  for (const name of SETTINGS) after(widgetOf(node, name), "callback", refresh);
  after(node, "onAdded", refresh);
  after(node, "onConfigure", refresh);

  node.onDragOver = (event) => event.dataTransfer?.types.includes("Files");
  node.onDragDrop = (event) => {
    if (event.dataTransfer.files.length) uploadAsset(node, [...event.dataTransfer.files]);
    return event.dataTransfer.files.length > 0;
  };
  root.ondragover = (event) => event.preventDefault();
  root.ondrop = (event) => node.onDragDrop(event) && event.preventDefault();
}

function loaderBefore(node) {
  while (node && node.comfyClass !== "MVEditLoadAsset") node = node.getInputNode(0);
  return node;
}

async function pickParts(node, event) {
  const loader = loaderBefore(node);
  const { names: known = [], error } = loader ? await summaryOf(loader) : { error: "Connect Load Asset to list its parts." };
  const [names, use] = [widgetOf(node, "names"), widgetOf(node, "use")];
  const chosen = names.value.split("\n").map((line) => line.trim()).filter((name) => known.includes(name));
  const toggle = (name) => () => {
    names.value = (chosen.includes(name) ? chosen.filter((other) => other !== name) : [...chosen, name]).join("\n");
    if (use.value === "mask") use.value = "parts";
    node.setDirtyCanvas(true);
  };
  const menu = new LiteGraph.ContextMenu([], { event, className: "dark" });
  const labels = known.length ? known : [error ?? "The mesh has no named parts."];
  for (const name of labels) {
    const entry = menu.addItem("", { content: "", callback: toggle(name), disabled: !known.length });
    // The menu would read a name as HTML.
    entry.textContent = `${chosen.includes(name) ? "✓ " : ""}${name}`;
  }
}

app.registerExtension({
  name: "MVEdit.Asset",
  nodeCreated(node) {
    if (node.comfyClass === "MVEditLoadAsset") setUpLoader(node);
    if (node.comfyClass !== "MVEditSelectRegion") return;
    const pick = (...args) => pickParts(node, args.findLast((arg) => arg instanceof Event));
    node.addWidget("button", "pick parts", null, pick, { serialize: false }).serialize = false;
  },
});
