// Puts the user's files into ComfyUI's folders.
import { api } from "../../scripts/api.js";
import { toast, widgetOf } from "./nodes.js";

export const MESH = /\.(glb|gltf|vrm|obj|fbx|ply|stl)$/i;

/** Resolves to the file's path within the folder `type`. */
export async function upload(file, subfolder, type = "input") {
  const body = new FormData();
  for (const [name, value] of Object.entries({ image: file, subfolder, type })) body.append(name, value);
  const response = await api.fetchApi("/upload/image", { method: "POST", body });
  if (!response.ok) throw new Error(`${file.name}: ${response.statusText}. Copy it to ComfyUI's input folder instead.`);
  const saved = await response.json();
  return `${saved.subfolder}/${saved.name}`;
}

async function uploadInto(widget, files) {
  const mesh = files.find((file) => MESH.test(file.name));
  const folder = widget.value.includes("/") && widget.value.replace(/\/[^/]*$/, "");
  if (!mesh && !folder) throw new Error("Choose a GLB, glTF, VRM, OBJ, FBX, PLY or STL file, with any files that it needs.");
  // ComfyUI renames a file whose name is taken, which would part a mesh from its textures.
  const isWhole = files.length === 1 && /\.(glb|vrm|stl)$/i.test(files[0].name);
  const subfolder = !mesh ? folder : isWhole ? "3d" : `3d/${Date.now()}`;
  const paths = await Promise.all(files.map((file) => upload(file, subfolder)));
  if (mesh) widget.value = paths[files.indexOf(mesh)];
  if (!widget.options.values.includes(widget.value)) widget.options.values.push(widget.value);
  widget.callback?.(widget.value);
}

/** Gives Load Asset a mesh with its companions or, if none of `files` is a mesh, more companions. */
export async function uploadAsset(node, files) {
  await uploadInto(widgetOf(node, "file"), files).catch((error) => toast("error", "Upload failed", error.message));
  node.setDirtyCanvas(true);
}

export function chooseAsset(node) {
  const picker = Object.assign(document.createElement("input"), { type: "file", multiple: true });
  picker.onchange = () => uploadAsset(node, [...picker.files]);
  picker.click();
}
