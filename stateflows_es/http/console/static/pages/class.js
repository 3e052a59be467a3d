// One class: its instances, filtered and paged, and its diagram.

import { diagramViewer } from "../diagram/viewer.js";
import { add, h, newId } from "../lib/dom.js";
import { api } from "../lib/gateway.js";
import { linkTo, linkToInstance } from "../lib/places.js";
import { KINDS, instanceName } from "../lib/words.js";
import { freshness } from "../parts/freshness.js";
import { instanceList } from "../parts/instances.js";
import { badge, card, empty, heading, trouble } from "../parts/widgets.js";

const STATUSES = ["Initialized", "Finalized", "NotInitialized"];

export function classPage({ app, query, signal }) {
  const about = app.classes.find((each) => each.id === query.get("class"));
  if (!about) return empty("There is no such class, or you may not list it", "The overview has those that you may.");
  const filter = {
    search: query.get("search"),
    state: query.get("state"),
    status: query.get("status"),
    data: query.getAll("data"),
  };
  const isFiltered = Object.values(filter)
    .flat()
    .some((value) => value != null);
  const nothing = isFiltered
    ? empty("No instance matches", "Loosen the filter. A name matches by its start, and case counts.")
    : empty(
        "No instances",
        about.is_stateless ? "A stateless action keeps none." : "Type a name and choose Open to send a first event.",
      );
  const columns = h(
    `div.listing${about.states.length ? ".with-diagram" : ""}`,
    h(
      "div.stack",
      filterForm(about, filter, isFiltered),
      instanceList({ class: about.id, ...filter, after: query.get("after") }, signal, nothing),
    ),
  );
  const problem = trouble();
  if (about.states.length) {
    problem.attempt(async () => {
      const viewer = diagramViewer(await api("diagram", { class: about.id }, { signal }));
      add(columns, card(["Diagram", h("div.push", viewer.controls)], viewer.element));
      viewer.mark(filter.state == null ? [] : [filter.state]);
    });
  }
  return [
    heading(about.name, { crumbs: [["Overview", linkTo("")]], beside: badge(KINDS[about.kind][0]) }),
    freshness(signal),
    problem.element,
    columns,
  ];
}

function filterForm(about, filter, isFiltered) {
  const field = (label, control) => h("div.field", h("label", { for: (control.id = newId()) }, label), control);
  const choice = (given, values) => {
    const options = [...new Set([...values, given ?? []].flat())];
    const select = h(
      "select",
      h("option", "Any"),
      options.map((value) => h("option", { selected: value === given }, instanceName(value))),
    );
    return [select, () => options[select.selectedIndex - 1]];
  };
  const name = h("input", { value: filter.search, placeholder: "Begins with", autocomplete: "off" });
  const [state, chosenState] = choice(
    filter.state,
    about.states.map((each) => each.name),
  );
  const [status, chosenStatus] = choice(filter.status, STATUSES);
  const data = h("input.mono", {
    value: filter.data.join(" and "),
    placeholder: "total>=100 and paid=0",
    spellcheck: "false",
  });
  function onsubmit(event) {
    event.preventDefault();
    const wanted = {
      search: name.value || null,
      state: chosenState(),
      status: chosenStatus(),
      data: conditionsIn(data.value),
    };
    location.hash = linkTo("class", { class: about.id, ...wanted });
  }
  return h(
    "form.filters",
    { onsubmit, "aria-label": "Filter" },
    field("Name", name),
    about.states.length > 0 && field("State", state),
    field("Status", status),
    about.shows_data && field("Data", data),
    h(
      "div.row",
      h("button.primary", "Filter"),
      h(
        "button",
        {
          type: "button",
          title: "Open the instance with just this name",
          onclick: () => (location.hash = linkToInstance(about.id, name.value)),
        },
        "Open",
      ),
      isFiltered && h("a.small", { href: linkTo("class", { class: about.id }) }, "Clear"),
    ),
  );
}

/** Splits at each `and` that is not in quotes. */
function conditionsIn(text) {
  const parts = [""];
  for (const [piece] of text.matchAll(/"(?:[^"\\]|\\.)*"|\s+and\s+|./gs)) {
    if (/^\s+and\s+$/.test(piece)) parts.push("");
    else parts[parts.length - 1] += piece;
  }
  return parts.filter((part) => part.trim());
}
