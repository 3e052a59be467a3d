// What one turn took in, changed and gave out.

import { h } from "../lib/dom.js";
import { linkToInstance } from "../lib/places.js";
import { clockTime, instanceName } from "../lib/words.js";
import { cause } from "../parts/letters.js";
import { diff, tree, withheld } from "../parts/values.js";

const hasData = ({ data }) => data !== undefined && !["{}", "null"].includes(JSON.stringify(data));

function part(title, content) {
  return [content].flat().some(Boolean) && h("div.part", h("h3", title), content);
}

function message(item, what) {
  if (item.is_withheld) return withheld(what);
  const { to } = item;
  const target = to ? h("a", { href: linkToInstance(to.class, to.instance) }, `${to.name} ${instanceName(to.instance)}`) : item.key;
  const title = [h("strong", item.type), target && [" to ", target]];
  return hasData(item) ? h("details", h("summary", title), tree(item.data)) : h("p", title);
}

export function turnDetails(turn) {
  return h(
    "div.turn-details",
    part("Event", turn.event.is_withheld ? withheld("this event") : hasData(turn.event) && tree(turn.event.data)),
    part("Cause", turn.errors ? turn.errors.map(cause) : withheld("the cause")),
    part("Transitions", turn.transitions.map((text) => h("p", text.replaceAll("->", "→")))),
    part("Data changes", !turn.changed ? withheld("the data") : turn.changed.length ? diff(turn.changed) : h("p.muted", "None")),
    part("Published", turn.published.map((item) => message(item, "this notification"))),
    part("Sent", turn.sent.map((item) => message(item, "this event or its target"))),
    h("p.muted", { title: turn.time }, `${clockTime(turn.time)} · version ${turn.version}`),
  );
}
