// Instances of any class, by the start of their names.

import { h } from "../lib/dom.js";
import { linkToInstance } from "../lib/places.js";
import { freshness } from "../parts/freshness.js";
import { instanceList } from "../parts/instances.js";
import { empty, heading } from "../parts/widgets.js";

export function searchPage({ app, query, signal }) {
  const search = query.get("search") ?? "";
  const nothing = empty("No instance found", "A search matches the start of a name, and case counts.");
  const open = (each) => h("a.button", { href: linkToInstance(each.id, search) }, each.name);
  return [
    heading("Search", { below: search ? `Instances whose names begin with “${search}”` : "All instances" }),
    freshness(signal),
    instanceList({ search, after: query.get("after") }, signal, nothing),
    search && h("div.row", h("span.muted", "Open or start an instance with this name:"), app.classes.map(open)),
  ];
}
