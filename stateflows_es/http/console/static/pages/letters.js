// The events that need an operator.

import { h } from "../lib/dom.js";
import { linkTo } from "../lib/places.js";
import { freshness } from "../parts/freshness.js";
import { letterList } from "../parts/letters.js";
import { pager } from "../parts/pager.js";
import { empty, heading, loading } from "../parts/widgets.js";

export function lettersPage({ app, query, signal }) {
  const [classId, instance] = [query.get("class"), query.get("instance")];
  const waiting = loading();
  const nothing = h(
    "div.card",
    empty("No open letters", "An event that fails, is refused or is held will show here with its cause."),
  );
  function frame(page, cards) {
    waiting.remove();
    return [cards.length ? cards : nothing, pager(page, "letter")];
  }
  const list = letterList({ class: classId, instance, after: query.get("after") }, signal, {
    frame,
    onFailure: () => waiting.remove(),
  });
  const tab = (text, id) =>
    h("a", { href: linkTo("letters", { class: id }), "aria-current": id === classId && "true" }, text);
  return [
    heading("Dead letters", {
      below: "Events that could not be run. Redrive one when its cause is fixed, or discard it.",
    }),
    freshness(signal),
    app.classes.length > 1 &&
      h(
        "nav.row.tight.tabs",
        { "aria-label": "Classes" },
        tab("All", null),
        app.classes.map((each) => tab(each.name, each.id)),
      ),
    list.problem,
    list.elements,
    waiting,
  ];
}
