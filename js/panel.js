// The floating panel in which the MVEdit menu's commands report.

export function element(tag, style = "", properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.style.cssText = style;
  return made;
}

export const BUTTON = `padding: 6px 14px; border-radius: 6px; cursor: pointer; font: inherit; color: inherit;
  border: 1px solid var(--border-color); background: var(--comfy-input-bg)`;

export function button(label, onclick) {
  return element("button", BUTTON, { textContent: label, onclick });
}

/** Opens a panel in place of any other of its `id`. Its `signal` aborts when it is closed. */
export function openPanel(id, title) {
  document.getElementById(id)?.close();
  const style = `position: fixed; left: 76px; bottom: 16px; z-index: 1200; width: 560px; max-width: 80vw;
    box-sizing: border-box; padding: 16px; border-radius: 10px; font: 14px sans-serif; color: var(--fg-color);
    background: var(--comfy-menu-bg); border: 1px solid var(--border-color); box-shadow: 0 4px 24px #0008`;
  const root = element("section", style, { id, ariaLabel: title });
  const body = element("div", "max-height: 55vh; overflow: auto; margin: 10px 0; user-select: text");
  const actions = element("div", "display: flex; gap: 8px; justify-content: flex-end");
  const closing = new AbortController();
  root.close = () => {
    closing.abort();
    root.remove();
  };
  const closer = button("Close", root.close);
  actions.append(closer);
  root.append(element("b", "font-size: 16px", { textContent: title }), body, actions);
  document.body.append(root);
  return { body, actions, closer, signal: closing.signal };
}

export const MENU = ["MVEdit"];
