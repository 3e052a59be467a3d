// Lays a picture out in rows, each container after what it holds.
//
// An arrow that crosses a border is cut there, and each container routes its own piece, to a port in its top or bottom
// edge. A piece has a cell in every row that it passes, and its label has one too, so no arrow runs over a box or a label.

import { INSET, isSymbol, measureBox, measureLabel } from "./measure.js";
import { order } from "./ordering.js";
import { rank } from "./ranks.js";
import { space, straighten } from "./spacing.js";

export const LOOP_REACH = 24;

const ROW_GAP = 14;
const WIDEST_ROW_GAP = 44;

/** Gives the root node and the edges. A node has its `box`, its place, its size and its `children`. */
export function layOut(picture) {
  const nodes = new Map();
  const arrows = [];
  const root = grow(picture.root, null, nodes, arrows);
  const edges = [...arrows, ...picture.arrows].map((arrow) => connect(arrow, nodes));
  cut(root);
  arrange(root);
  place(root, 0, 0);
  return { root, edges };
}

function grow(box, parent, nodes, arrows) {
  const text = parent ? measureBox(box) : { width: 0, height: 0 };
  const node = { box, parent, text, width: text.width, height: text.height, rank: 0, links: [], pieces: [], loops: [] };
  nodes.set(box.id, node);
  const dot = { id: `${box.id} start`, kind: "initial", name: "", lines: [], boxes: [], starts: [] };
  arrows.push(...box.starts.map((start) => ({ ...start, source: dot.id })));
  node.children = [...(box.starts.length ? [dot] : []), ...box.boxes].map((each) => grow(each, node, nodes, arrows));
  return node;
}

function pathTo(node) {
  return node ? [...pathTo(node.parent), node] : [];
}

function connect(arrow, nodes) {
  const [source, target] = [nodes.get(arrow.source), nodes.get(arrow.target)];
  const edge = { arrow, source, target, label: measureLabel(arrow.label), pieces: [] };
  const [out, into] = [pathTo(source), pathTo(target)];
  const depth = out.findIndex((node, index) => node !== into[index]);
  if (source === target) {
    source.loops.push(edge);
  } else if (depth < 0 || depth === into.length) {
    // From a container's top edge to something in it, or from something in it to its bottom edge.
    const inner = depth < 0 ? into.slice(out.length) : out.slice(into.length);
    edge.pieces = depth < 0 ? piecesDown(inner) : piecesUp(inner);
    edge.pieces.at(depth < 0 ? 0 : -1).label = edge.label;
  } else {
    out[depth].parent.links.push({
      edge,
      from: out[depth],
      to: into[depth],
      out: out.slice(depth),
      into: into.slice(depth),
    });
  }
  return edge;
}

/** A piece lies in a container and leads from `upper` to `lower`. One that is missing stands for a port. */
function addPiece(container, ends) {
  container.pieces.push(ends);
  return ends;
}

function chain(pieces) {
  pieces.forEach((piece, index) => Object.assign(piece, { before: pieces[index - 1], after: pieces[index + 1] }));
  return pieces;
}

const piecesDown = (path) => chain(path.map((lower) => addPiece(lower.parent, { lower })));
const piecesUp = (path) => chain(path.toReversed().map((upper) => addPiece(upper.parent, { upper })));

function cut(container) {
  rank(container.children, container.links);
  for (const { edge, out, into, isReversed } of container.links) {
    const [upper, lower] = isReversed ? [into, out] : [out, into];
    const middle = addPiece(container, { upper: upper[0], lower: lower[0], label: edge.label });
    edge.pieces = chain([...piecesUp(upper.slice(1)), middle, ...piecesDown(lower.slice(1))]);
    edge.isReversed = isReversed;
  }
  container.children.forEach(cut);
}

function cellOf(width, height, more = {}) {
  return { width, height, left: width / 2, right: width / 2, ups: [], downs: [], x: 0, ...more };
}

function nodeCell(node, number) {
  const cell = cellOf(node.width, node.height, { node, fixed: node.box.kind === "region" ? number : null });
  if (node.loops.length) {
    cell.right += LOOP_REACH + 6 + Math.max(...node.loops.map((loop) => loop.label.width));
    cell.height = Math.max(
      node.height,
      node.loops.reduce((sum, loop) => sum + loop.label.height, 0),
    );
  }
  return (node.cell = cell);
}

/** Row 0 has the heading and the upper ports, and the last row the lower ones. Boxes and labels take turns between. */
function arrange(container) {
  if (!container.children.length) return;
  container.children.forEach(arrange);
  const rowOf = (node) => 2 * node.rank + 2;
  const last = Math.max(...container.children.map(rowOf)) + 2;
  const rows = Array.from({ length: last + 1 }, () => []);
  const heading = cellOf(container.text.width - INSET, container.text.height, { isHeading: true });
  if (container.pieces.some((piece) => !piece.upper)) rows[0].push(heading);
  container.children.forEach((node, number) => rows[rowOf(node)].push(nodeCell(node, number)));
  for (const piece of container.pieces) {
    thread(piece, rows, piece.upper ? rowOf(piece.upper) : 0, piece.lower ? rowOf(piece.lower) : last);
  }
  order(rows);
  space(rows);
  for (const { cells } of [...container.pieces, ...container.pieces])
    straighten(
      cells.filter((cell) => !cell.node),
      rows,
    );
  const cells = rows.flat();
  const margin = container.parent ? INSET + 2 : 0;
  const left = Math.min(...cells.map((cell) => cell.x - cell.left + (cell.isHeading ? margin : 0))) - margin;
  const width = Math.max(...cells.map((cell) => cell.x + cell.right)) + margin - left;
  container.width = Math.max(width, container.text.width);
  for (const cell of cells) cell.x += (container.width - width) / 2 - left;
  container.height = stack(rows, container.text.height, margin);
}

function thread(piece, rows, first, last) {
  const labelRow = first + 1 + 2 * Math.floor((last - first - 2) / 4);
  piece.cells = [];
  for (let row = first; row <= last; row++) {
    const node = row === first ? piece.upper : row === last ? piece.lower : null;
    const label = row === labelRow && piece.label?.rows.length ? piece.label : null;
    const cell = node?.cell ?? (label ? cellOf(label.width + 6, label.height + 2, { label }) : cellOf(0, 0));
    if (!node) rows[(cell.row = row)].push(cell);
    piece.cells.push(cell);
  }
  const ends = piece.cells.map((cell) => ({ cell, offset: 0 }));
  if (piece.upper && piece.before) ends[0].offset = piece.before.cells.at(-1).x - piece.upper.width / 2;
  if (piece.lower && piece.after) ends.at(-1).offset = piece.after.cells[0].x - piece.lower.width / 2;
  piece.ends = ends;
  for (let index = 1; index < ends.length; index++) {
    const tie = { upper: ends[index - 1], lower: ends[index] };
    tie.upper.cell.downs.push(tie);
    tie.lower.cell.ups.push(tie);
  }
}

/** Gives each cell the `top` and `bottom` of its row. Arrows that go far sideways get more room to turn in. */
function stack(rows, headingHeight, margin) {
  let y = 0;
  rows.forEach((row, number) => {
    const height = number ? Math.max(0, ...row.map((cell) => cell.height)) : headingHeight;
    for (const cell of row) {
      Object.assign(cell, { top: y, bottom: y + height });
      if (cell.node?.box.kind === "region") cell.node.height = height;
    }
    const ties = row.flatMap((cell) => cell.downs);
    const sideways = Math.max(0, ...ties.map(sidestep));
    y += height + (ties.length && Math.min(WIDEST_ROW_GAP, ROW_GAP + sideways / 7));
    if (number === 0 && headingHeight) y += ties.length ? 0 : 8;
    if (number === rows.length - 3 && !ties.length) y += margin;
  });
  return y;
}

function sidestep({ upper, lower }) {
  const leeway = ({ cell }) =>
    cell.node && !isSymbol(cell.node.box) && !cell.node.children.length ? cell.width / 3 : 0;
  return Math.abs(upper.cell.x + upper.offset - lower.cell.x - lower.offset) - leeway(upper) - leeway(lower);
}

/** Turns the places within each container into places in the picture. */
function place(node, x, y) {
  Object.assign(node, { x, y });
  for (const piece of node.pieces) piece.container = node;
  for (const child of node.children) {
    const { cell } = child;
    const slack = child.children.length ? 0 : (cell.bottom - cell.top - child.height) / 2;
    place(child, x + cell.x - child.width / 2, y + cell.top + slack);
  }
}
