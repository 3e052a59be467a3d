// A diagram in a frame that zooms, pans, and keeps the active states in view.

import { h } from "../lib/dom.js";
import { iconButton } from "../parts/icons.js";
import { draw } from "./drawing.js";

// A diagram starts no smaller than these, and scrolls instead. Scrolling sideways is the greater nuisance.
const LEAST_FOR_WIDTH = 0.7;
const LEAST_FOR_HEIGHT = 0.82;
const SCROLL_BAR = 12;
const ZOOM_STEP = 1.25;

/** `mark(names, isPast)` shows those states or nodes as active. */
export function diagramViewer(picture) {
  const { element: drawing, width, height, subjects } = draw(picture);
  const element = h("div.viewport", { tabindex: 0, role: "group", "aria-label": "Diagram" }, drawing);
  let [scale, isZoomed, marked] = [1, false, null];

  const fitting = (leastForWidth = 0, leastForHeight = 0) => {
    const tallest = parseFloat(getComputedStyle(element).maxHeight);
    const [across, down] = [(element.offsetWidth - SCROLL_BAR) / width, (tallest - 1) / height];
    return Math.min(1, Math.max(leastForWidth, across), Math.max(leastForHeight, down));
  };
  const zoomTo = (next) => {
    scale = Math.max(0.1, Math.min(3, next));
    drawing.setAttribute("width", width * scale);
    drawing.setAttribute("height", height * scale);
    reveal();
  };
  const byHand = (next) => () => {
    isZoomed = true;
    zoomTo(next());
  };

  function reveal() {
    const boxes = [...drawing.querySelectorAll(".active:not(.holder)")].map((node) => node.getBoundingClientRect());
    if (!boxes.length) return;
    const frame = element.getBoundingClientRect();
    const shift = (start, end) => {
      const [least, most] = [Math.min(...boxes.map((box) => box[start])), Math.max(...boxes.map((box) => box[end]))];
      return least >= frame[start] && most <= frame[end] ? 0 : (least + most - frame[start] - frame[end]) / 2;
    };
    element.scrollBy(shift("left", "right"), shift("top", "bottom"));
  }

  function mark(names, isPast = false) {
    element.classList.toggle("past", isPast);
    if (marked === (marked = JSON.stringify(names))) return;
    for (const [name, group] of subjects) group.classList.toggle("active", names.includes(name));
    drawing.setAttribute("aria-label", `${picture.title}${names.length ? `, in ${names.join(", ")}` : ""}`);
    reveal();
  }

  let lastWidth;
  new ResizeObserver(() => {
    if (isZoomed || lastWidth === (lastWidth = element.offsetWidth)) return;
    // Zooming here would resize what is being observed. By the next frame the page may have been left.
    requestAnimationFrame(() => element.isConnected && zoomTo(fitting(LEAST_FOR_WIDTH, LEAST_FOR_HEIGHT)));
  }).observe(element);
  element.addEventListener("pointermove", (event) => {
    if (event.pointerType === "mouse" && event.buttons === 1) element.scrollBy(-event.movementX, -event.movementY);
  });
  zoomTo(1);
  mark([]);

  const controls = h(
    "div.row.tight",
    iconButton(
      "minus",
      "Zoom out",
      byHand(() => scale / ZOOM_STEP),
    ),
    iconButton(
      "plus",
      "Zoom in",
      byHand(() => scale * ZOOM_STEP),
    ),
    iconButton("fit", "Show the whole diagram", byHand(fitting)),
  );
  return { element, controls, mark };
}
