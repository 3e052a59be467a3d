import { h, svg } from "../lib/dom.js";

const PATHS = {
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l4 4",
  theme: "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M12 3v18M12 8l6-2M12 13l8.5-3M12 18l8.5-3",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  fit: "M4 9V4h5M20 9V4h-5M4 15v5h5M20 15v5h-5",
  back: "M15 5l-7 7 7 7",
  forward: "M9 5l7 7-7 7",
  close: "M6 6l12 12M18 6L6 18",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  clock: "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M12 7v5l3 2",
  StateMachine: "M3 4h9v6H3zM12 14h9v6h-9zM12 7h4.5v7M7.5 10v7H12",
  Activity: "M12 3v4M12 7l4 4-4 4-4-4zM8 11H4v9M16 11h4v9",
  Entity: "M5 6c0-4 14-4 14 0v12c0 4-14 4-14 0zM5 6c0 4 14 4 14 0M5 12c0 4 14 4 14 0",
  Action: "M13 3L5 14h6l-1 7 9-11h-7z",
};

export function icon(name) {
  return svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}

export function iconButton(name, label, onclick) {
  return h("button.quiet.square", { type: "button", "aria-label": label, title: label, onclick }, icon(name));
}
