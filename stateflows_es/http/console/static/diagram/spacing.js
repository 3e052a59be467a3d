// Moves the cells of ordered rows sideways, until their arrows are as straight as they can be without an overlap.

const ROUNDS = 120;
const BOX_GAP = 22;
const LINE_GAP = 16;
const TIGHT_GAP = 8;

/** Sets `x`, the middle of each cell, which reaches `left` and `right` from there. */
export function space(rows) {
  for (const row of rows) settle(row, () => ({ wish: 0, weight: 1 }));
  for (let round = 0; round < ROUNDS; round++) {
    for (const row of round % 2 ? rows.toReversed() : rows) settle(row, wishOf);
  }
}

/** Takes the kinks out of a line: as many of its cells as their neighbours allow go on one vertical. */
export function straighten(cells, rows) {
  let run = { cells: [], least: -Infinity, most: Infinity };
  const align = () => {
    const mean = run.cells.reduce((sum, cell) => sum + cell.x, 0) / run.cells.length;
    for (const cell of run.cells) cell.x = Math.max(run.least, Math.min(run.most, mean));
  };
  for (const cell of cells) {
    const [before, after] = [rows[cell.row][cell.place - 1], rows[cell.row][cell.place + 1]];
    const least = before ? before.x + before.right + cell.left + TIGHT_GAP : -Infinity;
    const most = after ? after.x - after.left - cell.right - TIGHT_GAP : Infinity;
    if (Math.max(least, run.least) > Math.min(most, run.most)) {
      align();
      run = { cells: [], least, most };
    }
    run = { cells: [...run.cells, cell], least: Math.max(least, run.least), most: Math.min(most, run.most) };
  }
  align();
}

/** Ties that are nearly straight weigh most, so the cell comes to rest in line with one, not between two. */
function wishOf(cell) {
  const pairs = [...cell.ups.map((tie) => [tie.lower, tie.upper]), ...cell.downs.map((tie) => [tie.upper, tie.lower])];
  let [sum, weight] = [0, 0];
  for (const [own, other] of pairs) {
    const wish = other.cell.x + other.offset - own.offset;
    const pull = (cell.node || other.cell.node ? 1 : 8) / (Math.abs(wish - cell.x) + 12);
    sum += wish * pull;
    weight += pull;
  }
  return weight ? { wish: sum / weight, weight } : { wish: 0, weight: 1e-4 };
}

function settle(row, wishes) {
  const gapBefore = (cell, before) => before.right + cell.left + (cell.node && before.node ? BOX_GAP : LINE_GAP);
  const items = row.map((cell, place) => ({ ...wishes(cell), gap: place ? gapBefore(cell, row[place - 1]) : 0 }));
  spread(items).forEach((x, place) => (row[place].x = x));
}

/** The positions nearest to the items' wishes that keep their order, each at least `gap` after the one before. */
export function spread(items) {
  const runs = [];
  let reach = 0;
  const reaches = items.map((item) => (reach += item.gap));
  items.forEach(({ wish, weight }, index) => {
    const run = { sum: (wish - reaches[index]) * weight, weight, count: 1 };
    while (runs.length && runs.at(-1).sum / runs.at(-1).weight > run.sum / run.weight) {
      const before = runs.pop();
      for (const part of ["sum", "weight", "count"]) run[part] += before[part];
    }
    runs.push(run);
  });
  return runs.flatMap((run) => Array(run.count).fill(run.sum / run.weight)).map((x, index) => x + reaches[index]);
}
