// The links under a paged list. A page is named by the item that it follows, so Back leads to the one before.

import { h } from "../lib/dom.js";
import { here, linkTo } from "../lib/places.js";
import { counted } from "../lib/words.js";

export function pager({ items, next, is_cut_short }, noun) {
  const { page, query } = here();
  const parameters = Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));
  const link = (text, after) => h("a.button", { href: linkTo(page, { ...parameters, after }) }, text);
  const isPaged = next != null || query.has("after");
  const cutShort = is_cut_short && ". The search passed over many that you may not see, and stopped: narrow it";
  if (!items.length && !isPaged && !cutShort) return null;
  return h(
    "nav.row.pager",
    { "aria-label": "Paging" },
    h("span.muted.small", counted(items.length, noun), isPaged && " on this page", cutShort),
    h("div.row.push", query.has("after") && link("First page", null), next != null && link("Next page", next)),
  );
}
