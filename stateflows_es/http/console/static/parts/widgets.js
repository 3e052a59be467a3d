// Small pieces that several pages share.

import { fill, h } from "../lib/dom.js";
import { sentence } from "../lib/words.js";

const TONES = {
  good: ["Initialized", "Consumed", "Accepted", "Forwarded"],
  warn: ["NotConsumed", "Deferred", "Duplicated", "Rejected", "Overloaded", "held", "waiting", "paused"],
  bad: ["Failed", "Invalid", "Undelivered", "Aborted", "Cancelled"],
};

export function toneOf(status) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "plain";
}

export function badge(status, text = status) {
  return h(`span.badge.${toneOf(status)}`, text);
}

export function chips(names) {
  return h(
    "span.row.tight",
    names.map((name) => h("span.chip", name)),
  );
}

export function card(title, ...content) {
  const [name, ...tools] = [title].flat();
  return h("section.card", { "aria-label": name }, h("header", h("h2", name), tools), content);
}

export function heading(title, { crumbs = [], beside = [], below = null } = {}) {
  const trail = crumbs.flatMap(([text, href]) => [h("a", { href }, text), h("span", { "aria-hidden": "true" }, "/")]);
  document.title = `${title} · Stateflows`;
  return h(
    "div.heading",
    trail.length > 0 && h("nav.crumbs", { "aria-label": "Breadcrumbs" }, trail),
    h("div.row", h("h1", title), beside),
    below && h("p.muted", below),
  );
}

export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export function notice(tone, title, ...content) {
  return h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, title && h("strong", title), content);
}

export function empty(title, advice) {
  return h("div.empty", h("strong", title), advice && h("p", sentence(advice)));
}

export function loading() {
  return h("div.empty", { role: "status" }, h("p.loading", "Loading…"));
}

export function failure(error) {
  return notice(error.status === 403 ? "warn" : "bad", null, h("p", sentence(error.message)));
}

/**
 * A slot for what went wrong. `attempt(work)` shows a refusal there, and clears it once the work succeeds. Any other
 * error is the console's own, and is left to surface.
 */
export function trouble(onFailure = () => {}) {
  const element = h("div.stack");
  let shown = null;
  async function attempt(work) {
    try {
      const result = await work();
      if (shown !== null) fill(element);
      shown = null;
      return result;
    } catch (error) {
      if (error.name === "AbortError") return;
      if (error.status === undefined) throw error;
      if (shown !== (shown = error.message)) fill(element, failure(error));
      onFailure(error);
    }
  }
  return { element, attempt };
}

/** On a narrow screen each row becomes a block, in which a cell shows its column's name. */
export function table(columns, rows) {
  const look = (tag, column) => (column.isNumber ? `${tag}.number` : tag);
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        columns.map((column) => h(look("th", column), { scope: "col" }, column.name)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          columns.map((column) => h(look("td", column), { "data-column": column.name }, column.cell(row))),
        ),
      ),
    ),
  );
}

/** Resolves to whether the user agreed. */
export function confirm(title, text, verb) {
  const dialog = h(
    "dialog",
    { "aria-label": title },
    h(
      "form.stack",
      { method: "dialog" },
      h("h2", title),
      h("p", text),
      h("div.row", h("button.push", { autofocus: true }, "Cancel"), h("button.danger", { value: "yes" }, verb)),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
