// The line of each edge: straight through the rows, and curved between them.

import { LOOP_REACH } from "./layout.js";
import { isSymbol } from "./measure.js";
import { spread } from "./spacing.js";

const APART = 12;
const CORNER = 12;
const BARS = ["fork", "join"];

/** Gives each edge its `path`, and its label's `x` and `y`: the middle of its top. */
export function route(edges) {
  const [loops, others] = [true, false].map((isLoop) => edges.filter((edge) => !edge.pieces.length === isLoop));
  const docks = [];
  for (const edge of others) edge.stops = stopsOf(edge, docks);
  for (const ofNode of Map.groupBy(docks, (dock) => dock.node).values()) {
    for (const side of Map.groupBy(ofNode, (dock) => dock.isBelow).values()) moor(side);
  }
  for (const edge of others) edge.path = lineThrough(edge.stops, edge.isReversed);
  loops.forEach(loop);
}

/** A stop is a vertical stretch of the line, from `top` to `bottom`. */
function stopsOf(edge, docks) {
  const stops = [];
  for (const { container, ends, upper, lower, before, after } of edge.pieces) {
    ends.forEach(({ cell, offset }, index) => {
      const stop = { x: container.x + cell.x + offset, top: container.y + cell.top, bottom: container.y + cell.bottom };
      if (cell.label) Object.assign(cell.label, { x: stop.x, y: (stop.top + stop.bottom - cell.label.height) / 2 });
      if (index === 0 && upper) stop.top = upper.y + upper.height;
      if (index === ends.length - 1 && lower) stop.bottom = lower.y;
      if (index === ends.length - 1 && !lower) stop.bottom = container.y + container.height;
      if (index === 0 && upper && !before) docks.push({ node: upper, isBelow: true, stop, stops });
      if (index === ends.length - 1 && lower && !after) docks.push({ node: lower, isBelow: false, stop, stops });
      stops.push(stop);
    });
  }
  return stops;
}

/** Spreads the ends of arrows along one side of a box, each as near as it can be to where it comes from. */
function moor(docks) {
  const { node, isBelow } = docks[0];
  const isPoint = isSymbol(node.box) && !BARS.includes(node.box.kind);
  const reach = isPoint ? Math.min(node.width / 2 - 4, (docks.length - 1) * 5) : node.width / 2 - CORNER;
  const middle = node.x + node.width / 2;
  const from = (dock) => dock.stops.at(isBelow ? 1 : -2).x;
  const within = (x, least, most) => Math.max(least, Math.min(most, x));
  const gap = Math.min(APART, (2 * reach) / Math.max(1, docks.length - 1));
  docks.sort((a, b) => from(a) - from(b));
  const wishes = docks.map((dock) => ({ wish: within(from(dock), middle - reach, middle + reach), weight: 1, gap }));
  spread(wishes).forEach((x, index) => {
    const { stop } = docks[index];
    stop.x = within(x, middle - reach + index * gap, middle + reach - (docks.length - 1 - index) * gap);
    const inward = isPoint ? Math.abs(stop.x - middle) * 0.7 : 0;
    if (isBelow) stop.top -= inward;
    else stop.bottom += inward;
  });
}

function lineThrough(stops, isReversed) {
  const points = stops.flatMap(({ x, top, bottom }) => [
    [x, top],
    [x, bottom],
  ]);
  // An arrowhead needs a straight shaft, or it would sit askew on the curve.
  const [tip, shaft] = isReversed ? [points[0], points[1]] : [points.at(-1), points.at(-2)];
  if (Math.abs(tip[1] - shaft[1]) < 6) shaft[1] = tip[1] + (isReversed ? 6 : -6);
  if (isReversed) points.reverse();
  const steps = points.slice(1).map(([x, y], index) => {
    const [fromX, fromY] = points[index];
    return x === fromX ? `V${y}` : `C${fromX} ${(fromY + y) / 2} ${x} ${(fromY + y) / 2} ${x} ${y}`;
  });
  return `M${points[0].join(" ")}${steps.join("")}`;
}

function loop(edge) {
  const { source, label } = edge;
  const [x, y] = [source.x + source.width, source.y + source.height / 2];
  const half = isSymbol(source.box) ? 3 : 8;
  const heights = source.loops.map((each) => each.label.height);
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
  edge.path = `M${x} ${y - half}c${LOOP_REACH * 1.2} -10 ${LOOP_REACH * 1.2} ${2 * half + 10} 0 ${2 * half}`;
  label.x = x + LOOP_REACH + 4 + label.width / 2;
  label.y = y - sum(heights) / 2 + sum(heights.slice(0, source.loops.indexOf(edge)));
}
