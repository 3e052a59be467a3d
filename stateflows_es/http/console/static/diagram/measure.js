// The size of each box and label, from its text in the fonts that diagram.css gives it.

import { visible } from "../lib/dom.js";

export const TITLE_HEIGHT = 18;
export const LINE_HEIGHT = 14;
export const INSET = 12;

const FONTS = { title: "600 13px", line: "400 11px" };
const WIDEST_LABEL = 150;
const WIDEST_LINE = 260;
const SYMBOLS = {
  initial: [14, 14],
  junction: [14, 14],
  end: [20, 20],
  choice: [26, 26],
  decision: [26, 26],
  merge: [26, 26],
  fork: [72, 6],
  join: [72, 6],
  history: [26, 26],
  "deep history": [26, 26],
};

const canvas = document.createElement("canvas").getContext("2d");
let family;

function widthOf(text, font) {
  family ??= getComputedStyle(document.body).fontFamily;
  canvas.font = `${FONTS[font]} ${family}`;
  return Math.ceil(canvas.measureText(text).width);
}

function wrap(text, widest) {
  const rows = [];
  for (const word of visible(text).split(" ")) {
    const longer = `${rows.at(-1)} ${word}`;
    if (rows.length && (rows.at(-1).length < 3 || widthOf(longer, "line") <= widest)) rows[rows.length - 1] = longer;
    else rows.push(word);
  }
  return rows;
}

function block(texts, widest) {
  const rows = texts.flatMap((text) => wrap(text, widest).map((row, index) => ({ text: row, of: text, index })));
  const width = Math.max(0, ...rows.map((row) => widthOf(row.text, "line") + (row.index ? 8 : 0)));
  return { rows, width, height: rows.length * LINE_HEIGHT };
}

export function isSymbol(box) {
  return Object.hasOwn(SYMBOLS, box.kind);
}

export function measureLabel(texts) {
  return block(texts, WIDEST_LABEL);
}

/** Of a plain box, or of the heading of one that holds others. */
export function measureBox(box) {
  if (isSymbol(box)) return { rows: [], width: SYMBOLS[box.kind][0], height: SYMBOLS[box.kind][1] };
  const { rows, width, height } = block(box.lines, WIDEST_LINE);
  const title = widthOf(visible(box.name), "title") + (box.kind === "final" ? 20 : 0);
  return {
    rows,
    width: Math.max(box.boxes.length ? 0 : 64, title, width) + 2 * INSET,
    height: TITLE_HEIGHT + 14 + (height && height + 8),
  };
}
