// A page of instances, kept up to date.

import { fill, h } from "../lib/dom.js";
import { api } from "../lib/gateway.js";
import { linkToInstance } from "../lib/places.js";
import { onChange, poll } from "../lib/polling.js";
import { count, instanceName, moment } from "../lib/words.js";
import { pager } from "./pager.js";
import { badge, chips, loading, table, trouble } from "./widgets.js";

/** `nothing` is shown for an empty page. */
export function instanceList(parameters, signal, nothing) {
  const list = h("section.card", { "aria-label": "Instances" }, loading());
  const problem = trouble(() => (list.hidden = true));
  const show = onChange((page) => {
    const columns = [
      {
        name: "Instance",
        cell: (row) => h("a", { href: linkToInstance(row.class, row.instance) }, instanceName(row.instance)),
      },
      parameters.class == null && { name: "Class", cell: (row) => row.name },
      {
        name: "Status",
        cell: (row) =>
          h(
            "span.row.tight",
            badge(row.status),
            row.halts.map((halt) => badge(halt)),
          ),
      },
      page.items.some((row) => row.states.length) && {
        name: "States",
        cell: (row) => row.states.length > 0 && chips(row.states),
      },
      { name: "Revision", isNumber: true, cell: (row) => count(row.revision) },
      { name: "Updated", isNumber: true, cell: (row) => row.updated && moment(row.updated) },
    ];
    fill(list, page.items.length ? table(columns.filter(Boolean), page.items) : nothing, pager(page, "instance"));
  });
  // A filter on data may read a whole class.
  poll(signal, parameters.data?.length ? 30_000 : 5000, () =>
    problem.attempt(async () => {
      show(await api("instances", parameters, { signal }));
      list.hidden = false;
    }),
  );
  return [problem.element, list];
}
