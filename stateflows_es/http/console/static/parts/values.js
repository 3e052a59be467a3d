// Users' data, shown as it is stored.

import { add, h } from "../lib/dom.js";
import { isContainer } from "../lib/json.js";
import { icon } from "./icons.js";

const OPEN_DEPTH = 2;
const OPEN_SIZE = 12;
const PORTION = 100;

export function withheld(what) {
  return h("p.withheld", icon("lock"), `You may not see ${what}.`);
}

export function inline(value) {
  const kind =
    typeof value === "string" ? "string" : value === null ? "null" : isContainer(value) ? "nested" : "number";
  return h(`code.value.${kind}`, JSON.stringify(value));
}

/** A tree whose large or deep branches are built only when they are opened. */
export function tree(value, depth = 0) {
  const entries = isContainer(value) ? Object.entries(value) : [];
  if (!entries.length) return inline(value);
  const list = h("ul.tree");
  const more = h("button.quiet.slim", { type: "button", onclick: () => extend() }, "Show more");
  let shown = 0;
  function extend() {
    more.remove();
    add(
      list,
      entries.slice(shown, (shown += PORTION)).map(([key, each]) => branch(key, each, depth)),
    );
    if (shown < entries.length) add(list, more);
  }
  extend();
  return list;
}

function branch(key, value, depth) {
  const size = isContainer(value) ? Object.keys(value).length : 0;
  if (!size) return h("li.leaf", h("code.key", key), inline(value));
  const build = () => details.children.length === 1 && add(details, tree(value, depth + 1));
  const open = depth < OPEN_DEPTH && size <= OPEN_SIZE;
  const summary = h("summary", h("code.key", key), h("code.muted", Array.isArray(value) ? `[${size}]` : `{${size}}`));
  const details = h("details", { open, ontoggle: build }, summary);
  if (open) build();
  return h("li", details);
}

/** What a turn has changed. A change has a path, and the value `before`, `after`, or both. */
export function diff(changes) {
  const side = (tag, value) => h(tag, tree(value, 1));
  const row = (change) =>
    h(
      "li",
      h("code.key", change.what.replace(/^data\./, "")),
      "before" in change && side("del", change.before),
      "before" in change && h("span.muted", "after" in change ? "→" : "removed"),
      "after" in change && side("ins", change.after),
    );
  return h("ul.diff", changes.map(row));
}
