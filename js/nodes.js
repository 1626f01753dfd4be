// Finding the canvas's nodes, and telling the user something.
import { app } from "../../scripts/app.js";

/** Returns the nodes that an id such as "5:12" passes through, from the outermost subgraph inwards. */
export function nodesOnPath(id) {
  const nodes = [];
  for (const part of String(id).split(":")) {
    const node = (nodes.length ? nodes.at(-1).subgraph : app.rootGraph)?.getNodeById(part);
    if (!node) return [];
    nodes.push(node);
  }
  return nodes;
}

export const widgetOf = (node, name) => node.widgets.find((widget) => widget.name === name);

export const openWorkflow = () => app.extensionManager.workflow.activeWorkflow;

/** Has `then` run after the object's own `method`, with the same arguments. */
export function after(object, method, then) {
  const before = object[method];
  object[method] = function (...args) {
    const result = before?.apply(this, args);
    then.apply(this, args);
    return result;
  };
}

/** Adds an element to a node. It is neither saved nor sent. */
export function addElement(node, name, root, options) {
  const widget = node.addDOMWidget(name, `mvedit-${name}`, root, { serialize: false, hideOnZoom: false, ...options });
  widget.serialize = false;
  return widget;
}

export function toast(severity, summary, detail, life) {
  const toasts = app.extensionManager.toast;
  if (toasts.dismiss) {
    // Front end 1.62 takes a toast away by its id, and 1.47 by its message.
    const id = toasts[severity === "warn" ? "warning" : severity](summary, { description: detail, duration: life });
    return () => toasts.dismiss(id);
  }
  const message = { severity, summary, detail, life };
  toasts.add(message);
  return () => toasts.remove(message);
}
