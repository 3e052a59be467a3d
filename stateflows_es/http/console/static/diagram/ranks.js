// Gives the boxes of one container their rows, so that arrows point down unless they close a cycle.

/** Sets `rank` on each node. A link has the nodes `from` and `to`, and comes back with `isReversed` if it points up. */
export function rank(nodes, links) {
  const order = depthFirst(nodes, links);
  const above = new Map(nodes.map((node) => [node, []]));
  const below = new Map(nodes.map((node) => [node, []]));
  for (const link of links) {
    link.isReversed = order.indexOf(link.from) > order.indexOf(link.to);
    const [upper, lower] = link.isReversed ? [link.to, link.from] : [link.from, link.to];
    above.get(lower).push(upper);
    below.get(upper).push(lower);
  }
  for (const node of order) node.rank = Math.max(0, ...above.get(node).map((upper) => upper.rank + 1));
  for (const node of order.toReversed()) {
    // Such a node shortens more arrows than it stretches by moving down.
    if (below.get(node).length > above.get(node).length) {
      node.rank = Math.min(...below.get(node).map((lower) => lower.rank)) - 1;
    }
  }
}

/** In an order in which only the links that close a cycle lead back. */
function depthFirst(nodes, links) {
  const targets = Map.groupBy(links, (link) => link.from);
  const entered = new Set(links.map((link) => link.to));
  const seen = new Set();
  const finished = [];
  const visit = (node) => {
    if (seen.has(node)) return;
    seen.add(node);
    for (const link of targets.get(node) ?? []) visit(link.to);
    finished.push(node);
  };
  [...nodes.filter((node) => !entered.has(node)), ...nodes].forEach(visit);
  return finished.reverse();
}
