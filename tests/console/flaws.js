// What is wrong with the diagram on the page: anything that is cut off, spills over, or hides something else.
() => {
  const all = (selector) => [...document.querySelectorAll(`.diagram ${selector}`)];
  const frame = (group) => group.querySelector(":scope > :is(rect, path, circle)").getBoundingClientRect();
  const name = (group) => group.textContent || group.dataset.kind;
  const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  const holds = (a, b) =>
    a.left <= b.left + 1 && b.right <= a.right + 1 && a.top <= b.top + 1 && b.bottom <= a.bottom + 1;
  const flaws = [];
  const groups = all(":is(.node, .label)");
  groups.forEach((a, index) => {
    if (!holds(document.querySelector(".diagram").getBoundingClientRect(), frame(a)))
      flaws.push(`${name(a)} is cut off`);
    for (const text of a.querySelectorAll("text")) {
      if (!holds(frame(a), text.getBoundingClientRect())) flaws.push(`${text.textContent} spills over`);
    }
    for (const b of groups.slice(index + 1)) {
      const isInside = a.matches(".holder") && holds(frame(a), frame(b));
      if (meet(frame(a), frame(b)) && !isInside) flaws.push(`${name(a)} overlaps ${name(b)}`);
    }
  });
  const solids = all(":is(.leaf, .holder > text)").map((it) => [
    it,
    it.matches("text") ? it.getBoundingClientRect() : frame(it),
  ]);
  for (const edge of all(".edge")) {
    for (let along = 0; along < edge.getTotalLength(); along += 4) {
      const { x, y } = edge.getPointAtLength(along).matrixTransform(edge.getScreenCTM());
      const hit = solids.find(([, box]) => meet(box, { left: x, right: x, top: y, bottom: y }));
      if (hit) flaws.push(`an arrow runs over ${name(hit[0])}`);
    }
  }
  return [...new Set(flaws)];
};
