// The cards beside the diagram: data, what is pending, and the other facts.

import { h } from "../lib/dom.js";
import { count, counted, moment } from "../lib/words.js";
import { icon } from "../parts/icons.js";
import { inline, tree, withheld } from "../parts/values.js";
import { chips, facts } from "../parts/widgets.js";

const OWN_METADATA = ["id", "behaviorStatus", "behaviorStatusText", "expectedEvents", "currentStates", "activeNodes"];
const MOST_PENDING = 50;

export const unknown = () => none("Unknown, since the read model does not answer.");

const none = (text) => h("p.muted", text);

/** Of the stored instance, or of a past turn. */
export function dataOf(source) {
  if (!source) return none("None is stored.");
  if (!("data" in source)) return withheld("this instance's data");
  const ofStates = Object.entries(source.state_data ?? {}).map(([state, data]) => [h("h3", `Of ${state}`), tree(data)]);
  return [source.data === null ? none("None.") : tree(source.data), ofStates];
}

export function pendingOf(stored) {
  const timers = (stored?.timers ?? []).map(({ name, state, due }) => ({
    due,
    title: name.replace(`${state}.`, "").replace("->", "→"),
    about: state ? `Timer of ${state}` : "Timer",
  }));
  const schedules = (stored?.schedules ?? []).map((each) => ({
    due: each.due,
    title: each.is_withheld ? withheld("this event") : each.type,
    about: ["Schedule", each.every && `every ${count(each.every / 1000)} s`, each.cron && `${each.cron} ${each.zone}`]
      .filter(Boolean)
      .join(" · "),
    data: each.data,
    id: each.id,
  }));
  const retries = [stored?.retry].filter(Boolean).map((each) => ({
    due: each.due,
    title: each.is_withheld ? withheld("this event") : each.type,
    about: `Retry, after ${counted(each.attempts, "failed attempt")}`,
  }));
  const all = [...timers, ...schedules, ...retries].sort((a, b) => new Date(a.due) - new Date(b.due));
  const row = ({ due, title, about, data, id }) =>
    h(
      "li",
      icon("clock"),
      h(
        "div",
        h("div.title", title),
        h("p.muted.small", { title: id }, about),
        data != null && JSON.stringify(data) !== "{}" && tree(data, 2),
      ),
      h("span.small.due", moment(due)),
    );
  if (!all.length) return none("Nothing is pending.");
  return [
    h("ul.pending", all.slice(0, MOST_PENDING).map(row)),
    all.length > MOST_PENDING && none("Later ones are not shown."),
  ];
}

export function factsOf(about, stored, status, states) {
  const custom = Object.entries(status?.metadata ?? {}).filter(([name]) => !OWN_METADATA.includes(name));
  const expected = status?.metadata.expectedEvents?.map(
    (name) => about.events.find((event) => event.expected_as === name)?.name ?? name,
  );
  const [version, revision] = [status?.response.version ?? stored?.version, status?.revision ?? stored?.revision];
  return facts([
    ["Key", h("code", about.key)],
    states.length > 0 && [about.kind === "Activity" ? "Active nodes" : "States", chips(states)],
    expected && !about.is_stateless && ["Expects", expected.join(", ") || "Nothing"],
    version > 0 && ["Version", version],
    revision > 0 && ["Revision", count(revision)],
    stored?.created && ["Created", moment(stored.created)],
    stored?.updated && ["Updated", moment(stored.updated)],
    ...custom.map(([name, value]) => [name, inline(value)]),
  ]);
}
