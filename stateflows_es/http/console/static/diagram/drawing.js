// Draws a picture as SVG. Its colours are in diagram.css.

import { newId, svg } from "../lib/dom.js";
import { layOut } from "./layout.js";
import { INSET, LINE_HEIGHT, TITLE_HEIGHT, isSymbol } from "./measure.js";
import { route } from "./routes.js";

const MARGIN = 16;
const HEADING = TITLE_HEIGHT + 14;

/** Gives the element, its size, and the group of each state or node by its name. */
export function draw(picture) {
  const { root, edges } = layOut(picture);
  route(edges);
  const [width, height] = [root.width + 2 * MARGIN, root.height + 2 * MARGIN];
  const subjects = new Map();
  const head = newId();
  const marker = { id: head, viewBox: "0 0 8 8", refX: 7.5, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" };
  const element = svg(
    "svg.diagram",
    { viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}`, role: "img" },
    svg("marker", marker, svg("path.head", { d: "M0 0.5L8 4L0 7.5z" })),
    root.children.map((node) => drawNode(node, subjects)),
    edges.map(({ path, arrow }) =>
      svg(`path.edge${arrow.is_dashed ? ".dashed" : ""}`, { d: path, "marker-end": `url(#${head})` }),
    ),
    edges.filter((edge) => edge.label.rows.length).map((edge) => drawLabel(edge.label)),
  );
  return { element, width, height, subjects };
}

function drawNode(node, subjects) {
  const { box } = node;
  const role = node.children.length ? "holder" : isSymbol(box) ? "symbol" : "leaf";
  const group = svg(
    `g.node.${role}`,
    { transform: `translate(${node.x} ${node.y})`, "data-kind": box.kind, "data-name": box.subject },
    box.name && svg("title", box.name),
    role === "symbol" ? drawSymbol(node) : drawBox(node),
  );
  if (box.subject != null) subjects.set(box.subject, group);
  return [group, node.children.map((child) => drawNode(child, subjects))];
}

function drawSymbol({ box, width, height }) {
  const r = width / 2;
  const circle = (look, radius) => svg(`circle.${look}`, { cx: r, cy: r, r: radius });
  switch (box.kind) {
    case "initial":
    case "junction":
      return circle("solid", r);
    case "end":
      return [circle("shape", r), circle("solid", r - 4)];
    case "fork":
    case "join":
      return svg("rect.solid", { width, height, rx: 2 });
    case "history":
    case "deep history":
      return [circle("shape", r), svg("text.title.middle", { x: r, y: r + 4.5 }, box.kind === "history" ? "H" : "H*")];
    default:
      return svg("path.shape", { d: `M${r} 0L${width} ${r}L${r} ${height}L0 ${r}z` });
  }
}

function outline({ box, width, height }) {
  const [right, half] = [width - 9, height / 2];
  const d = {
    send: `M0 0H${right}L${width} ${half}L${right} ${height}H0z`,
    publish: `M0 0H${right}L${width} ${half}L${right} ${height}H0z`,
    accept: `M0 0H${width}V${height}H0L7 ${half}z`,
    time: `M0 0H${width}V${height}H0L7 ${half}z`,
  }[box.kind];
  const rx = ["input", "output", "store"].includes(box.kind) ? 2 : 9;
  return d ? svg("path.shape", { d }) : svg("rect.shape", { width, height, rx });
}

function drawBox(node) {
  const { box, width, text } = node;
  const isFinal = box.kind === "final";
  const title = node.children.length
    ? svg("text.title", { x: INSET, y: 21 }, box.name)
    : svg("text.title.middle", { x: width / 2 + (isFinal ? 10 : 0), y: 20.5 }, box.name);
  const lineAt = (row, number) => ({ x: INSET + (row.index ? 8 : 0), y: HEADING + 12 + number * LINE_HEIGHT });
  return [
    outline(node),
    isFinal && [svg("circle.ring", { cx: 17, cy: 16, r: 6.5 }), svg("circle.solid", { cx: 17, cy: 16, r: 3.5 })],
    title,
    text.rows.length > 0 && !node.children.length && svg("path.rule", { d: `M8 ${HEADING - 2}H${width - 8}` }),
    text.rows.map((row, number) => svg("text.line", lineAt(row, number), row.text)),
  ];
}

function drawLabel({ rows, x, y, width, height }) {
  const lookOf = (row) => (/^[[/{«]/.test(row.of) ? "line" : "line.trigger");
  return svg(
    "g.label",
    svg("rect", { x: x - width / 2 - 3, y: y - 1, width: width + 6, height: height + 2, rx: 4 }),
    rows.map((row, number) => svg(`text.middle.${lookOf(row)}`, { x, y: y + 11 + number * LINE_HEIGHT }, row.text)),
  );
}
