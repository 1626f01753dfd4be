// Templates lists a pack's workflows by their file names, in no order. This gives it our titles.
import { api } from "../../scripts/api.js";

const folder = decodeURIComponent(new URL(".", import.meta.url).pathname.split("/").at(-2));
const getWorkflowTemplates = api.getWorkflowTemplates;

api.getWorkflowTemplates = async function () {
  const { [folder]: ours, ...others } = await getWorkflowTemplates.call(this);
  const titles = await (await fetch(new URL("templates.json", import.meta.url))).json();
  // The server has a route of this name, which knows the titles.
  return { ...others, "MVEdit 3D": Object.keys(titles) };
};
