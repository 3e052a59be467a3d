// What one turn took in, changed and gave out.

import { add, h } from "../lib/dom.js";
import { linkToInstance } from "../lib/places.js";
import { clockTime, instanceName } from "../lib/words.js";
import { cause } from "../parts/letters.js";
import { diff, tree, withheld } from "../parts/values.js";

const FIRST_MESSAGES = 6;
const MORE_MESSAGES = 200;

const hasData = ({ data }) => data !== undefined && !["{}", "null"].includes(JSON.stringify(data));

function part(title, content) {
  return [content].flat().some(Boolean) && h("div.part", h("h3", title), content);
}

function message(item, what) {
  if (item.is_withheld) return withheld(what);
  const { to } = item;
  const target = to
    ? h("a", { href: linkToInstance(to.class, to.instance) }, `${to.name} ${instanceName(to.instance)}`)
    : item.key;
  const title = [h("strong", item.type), target && [" to ", target]];
  return hasData(item) ? h("details", h("summary", title), tree(item.data)) : h("p", title);
}

/** A stream's checkpoint may have thousands. */
function messages(items, what) {
  const list = h("div.part");
  let shown = 0;
  function extend(count) {
    list.querySelector(":scope > button")?.remove();
    add(
      list,
      items.slice(shown, (shown += count)).map((item) => message(item, what)),
    );
    if (shown < items.length)
      add(list, h("button.quiet.slim", { onclick: () => extend(MORE_MESSAGES) }, `${items.length - shown} more`));
  }
  extend(FIRST_MESSAGES);
  return items.length > 0 && list;
}

export function turnDetails(turn) {
  return h(
    "div.turn-details",
    part("Event", turn.event.is_withheld ? withheld("this event") : hasData(turn.event) && tree(turn.event.data)),
    part("Cause", turn.errors ? turn.errors.map(cause) : withheld("the cause")),
    part(
      "Transitions",
      turn.transitions.map((text) => h("p", text.replaceAll("->", "→"))),
    ),
    part(
      "Data changes",
      !turn.changed ? withheld("the data") : turn.changed.length ? diff(turn.changed) : h("p.muted", "None"),
    ),
    part("Published", messages(turn.published, "this notification")),
    part("Sent", messages(turn.sent, "this event or its target")),
    h("p.muted", { title: turn.time }, `${clockTime(turn.time)} · version ${turn.version}`),
  );
}
