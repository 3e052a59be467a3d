// A card for each class, grouped by kind.

import { fill, h } from "../lib/dom.js";
import { api } from "../lib/gateway.js";
import { linkTo } from "../lib/places.js";
import { onChange, poll } from "../lib/polling.js";
import { KINDS, count, counted } from "../lib/words.js";
import { freshness } from "../parts/freshness.js";
import { icon } from "../parts/icons.js";
import { empty, heading, trouble } from "../parts/widgets.js";

const NO_COUNTS = { statuses: {}, states: {}, letters: 0 };
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

export function overviewPage({ app, signal }) {
  const groups = h("div.kinds");
  const problem = trouble();
  const show = onChange((counts) => {
    const byKind = Object.groupBy(app.classes, (each) => each.kind);
    const section = (kind) =>
      h(
        "section.stack.tight",
        h("h2.eyebrow.row", icon(kind), KINDS[kind][1]),
        h(
          "div.classes",
          byKind[kind].map((each) => classCard(each, counts && (counts[each.id] ?? NO_COUNTS))),
        ),
      );
    fill(
      groups,
      Object.keys(KINDS)
        .filter((kind) => byKind[kind])
        .map(section),
    );
  });
  show(null);
  poll(signal, 3000, () => problem.attempt(async () => show(await api("counts", {}, { signal }))));
  return [
    heading("Overview", {
      below: `${counted(app.classes.length, "class", "classes")} of ${app.name}, in the tenant ${app.tenant}`,
    }),
    freshness(signal),
    problem.element,
    app.classes.length
      ? groups
      : empty("There is no class that you may list", "A link to an instance that you may read still works."),
  ];
}

function classCard(about, counts) {
  const total = counts && sum(Object.values(counts.statuses));
  const letters = counts?.letters > 0 && linkTo("letters", { class: about.id });
  return h(
    "article.card.class",
    { "aria-label": about.name },
    h(
      "div.row",
      h("a.name", { href: linkTo("class", { class: about.id }) }, about.name),
      h(
        "span.muted.small",
        about.versions
          .toReversed()
          .map((version) => `v${version}`)
          .join(", "),
      ),
      letters && h("a.badge.bad.push", { href: letters }, counted(counts.letters, "letter")),
    ),
    about.is_stateless
      ? h("p.muted", "Stateless, so it keeps no instances.")
      : h("p.total", h("strong", counts ? count(total) : "–"), total === 1 ? " instance" : " instances"),
    counts && bars(about, counts, total),
  );
}

/** By state, in the order of the definition, or by status for a class that has no states. */
function bars(about, counts, total) {
  const states = new Map(Object.entries(counts.states));
  const depths = new Map(about.states.map(({ name, depth }) => [name, Math.min(depth, 3)]));
  const names = [...new Set([...depths.keys(), ...states.keys()])].filter((name) => states.get(name));
  const rows = names.length
    ? names.map((state) => [state, states.get(state), { state }])
    : Object.entries(counts.statuses).map(([status, number]) => [status, number, { status }]);
  const row = ([name, number, filter]) =>
    h(
      "a",
      { href: linkTo("class", { class: about.id, ...filter }), title: name, "data-depth": depths.get(filter.state) },
      h("span", name),
      h("progress", { value: number, max: total, "aria-hidden": "true" }),
      h("span.figure", count(number)),
    );
  return h("div.bars", rows.filter(([, number]) => number).map(row));
}
