// Orders each row so that few arrows cross.
//
// A cell has `ups` and `downs`: its ties to the rows above and below. A tie has two ends, `upper` and `lower`, each a
// cell and an offset from that cell's middle.

const SWEEPS = 8;
const TRIES = 12;
const MOST_CELLS_TO_RETRY = 250;

const spot = (end) => end.cell.place + end.offset / (end.cell.width + 1);

export function order(rows) {
  let best = { crossings: Infinity };
  const random = seeded();
  const tries = rows.flat().length > MOST_CELLS_TO_RETRY ? 1 : TRIES;
  for (let attempt = 0; attempt < tries && best.crossings; attempt++) {
    for (const row of rows) sortBy(row, (cell) => (attempt ? random() : row.indexOf(cell)));
    for (let sweep = 0; sweep < SWEEPS && best.crossings; sweep++) {
      const isDown = sweep % 2 === 0;
      for (const row of isDown ? rows : rows.toReversed()) sortBy(row, (cell) => pull(cell, isDown));
      rows.forEach(swapNeighbours);
      const crossings = rows.reduce((sum, row) => sum + crossingsBelow(row), 0);
      if (crossings < best.crossings) best = { crossings, rows: rows.map((row) => [...row]) };
    }
  }
  best.rows.forEach((row, number) => sortBy(rows[number], (cell) => row.indexOf(cell)));
}

/** The same chart must always look the same. */
function seeded() {
  let state = 1;
  return () => (state = (state * 48271) % 2147483647);
}

/** Cells with a `fixed` number keep that order among themselves, and a heading stays first. */
function sortBy(row, keyOf) {
  const keys = new Map(row.map((cell) => [cell, cell.isHeading ? -Infinity : keyOf(cell)]));
  row.sort((a, b) => keys.get(a) - keys.get(b));
  const fixed = row.filter((cell) => cell.fixed != null).sort((a, b) => a.fixed - b.fixed);
  row.forEach((cell, place) => {
    if (cell.fixed != null) row[place] = fixed.shift();
    row[place].place = place;
  });
}

function pull(cell, isDown) {
  const spots = isDown ? cell.ups.map((tie) => spot(tie.upper)) : cell.downs.map((tie) => spot(tie.lower));
  return spots.length ? spots.reduce((a, b) => a + b) / spots.length : cell.place;
}

function swapNeighbours(row) {
  for (let place = 1; place < row.length; place++) {
    const [left, right] = [row[place - 1], row[place]];
    if (left.isHeading || (left.fixed != null && right.fixed != null)) continue;
    if (crossingsOf(right, left) < crossingsOf(left, right)) {
      [row[place - 1], row[place], right.place, left.place] = [right, left, place - 1, place];
    }
  }
}

function crossingsOf(left, right) {
  let count = 0;
  for (const a of left.ups) for (const b of right.ups) count += spot(a.upper) > spot(b.upper);
  for (const a of left.downs) for (const b of right.downs) count += spot(a.lower) > spot(b.lower);
  return count;
}

function crossingsBelow(row) {
  const ties = row.flatMap((cell) => cell.downs);
  let count = 0;
  for (const a of ties) for (const b of ties) count += spot(a.upper) < spot(b.upper) && spot(a.lower) > spot(b.lower);
  return count;
}
