// An instance's turns, newest first. Choosing one takes the page back to just after it.

import { add, fill, h } from "../lib/dom.js";
import { api } from "../lib/gateway.js";
import { note } from "../lib/places.js";
import { moment } from "../lib/words.js";
import { iconButton } from "../parts/icons.js";
import { badge, card, empty, loading, toneOf, trouble } from "../parts/widgets.js";
import { turnDetails } from "./turn.js";

const LONGEST_PAGE = 500;
const NOTHING = ["No turns yet", "They show here once the instance has had an event, and the projector has read it"];

/**
 * A turn is named by its position in the journal, since revisions start again when an instance is made anew. `at` is
 * the one to begin with. `onChoice` gets the chosen turn, or null for the present.
 */
export function timelineOf(place, at, signal, onChoice) {
  const [list, footer] = [h("ol.turns"), h("div", loading())];
  const problem = trouble(() => fill(footer));
  let [turns, older, chosen, queue] = [[], null, null, Promise.resolve()];
  let wanted = /^\d{1,15}$/.test(at ?? "") ? Number(at) : null;
  let hasGap = false;
  const rows = new Map();

  // One after another, so that two answers cannot be joined in the wrong order.
  const inTurn = (work) => (queue = queue.then(() => problem.attempt(work)));
  const fetchPage = (before, limit) => api("history", { ...place, before, limit }, { signal });

  const refresh = () =>
    inTurn(async () => {
      const page = await fetchPage(wanted === null ? null : wanted + 1);
      if (wanted !== null) {
        [turns, older, chosen] = [page.items, page.next, page.items.find((turn) => turn.position === wanted) ?? null];
        wanted = null;
        join(await fetchPage(null, LONGEST_PAGE));
        choose(chosen);
      } else join(page);
      render();
    });

  /** If a whole page has come since, the turns between are unknown. Those shown stay only while one of them is chosen. */
  function join({ items, next }) {
    const newer = items.filter((turn) => !turns.length || turn.position > turns[0].position);
    const isJoined = newer.length < items.length || (turns.length > 0 && next === null);
    hasGap = !isJoined && chosen !== null;
    if (isJoined) turns = [...newer, ...turns];
    else if (!hasGap) [turns, older] = [items, next];
  }

  async function fetchOlder() {
    if (older === null) return;
    const page = await fetchPage(older);
    [turns, older] = [[...turns, ...page.items], page.next];
    render();
  }

  /** A step back from the present leads to the turn before the last, since the last is what the present shows. */
  const step = (by) =>
    inTurn(async () => {
      const from = chosen ? turns.indexOf(chosen) : 0;
      if (from + by >= turns.length) await fetchOlder();
      if (by < 0 && from <= (hasGap ? 0 : 1)) choose(null);
      else if (turns[from + by]) choose(turns[from + by]);
    });

  function choose(turn) {
    const hadFocus = list.contains(document.activeElement);
    chosen = turn;
    note("at", turn?.position);
    onChoice(turn);
    render();
    const row = rows.get((turn ?? turns[0])?.position);
    if (row && hadFocus) row.firstChild.focus({ preventScroll: true });
    if (
      row &&
      (row.offsetTop < scroller.scrollTop ||
        row.offsetTop + row.offsetHeight > scroller.scrollTop + scroller.clientHeight)
    ) {
      scroller.scrollTop = row.offsetTop - 60;
    }
    if (!turn) refresh();
  }

  function rowOf(turn) {
    const button = h(
      "button.turn",
      {
        type: "button",
        onclick: () =>
          choose(turn.position === chosen?.position ? null : turns.find((each) => each.position === turn.position)),
      },
      h(`span.revision.${toneOf(turn.status)}`, turn.revision),
      h("span.type", turn.event.is_withheld ? h("span.muted", "Withheld") : turn.event.type),
      turn.status !== "Consumed" && badge(turn.status),
      h("span.muted.small.push", moment(turn.time)),
    );
    return h("li", button);
  }

  /** Rows stay in place, so that a new turn disturbs neither the focus nor what is unfolded. */
  function render() {
    const positions = new Set(turns.map((turn) => turn.position));
    for (const [position, row] of rows) if (!positions.has(position) && rows.delete(position)) row.remove();
    turns.forEach((turn, index) => {
      if (!rows.has(turn.position))
        list.insertBefore(rows.set(turn.position, rowOf(turn)).get(turn.position), list.children[index] ?? null);
      const row = rows.get(turn.position);
      const isOpen = turn === (chosen ?? turns[0]);
      row.firstChild.ariaCurrent = turn === chosen ? "step" : null;
      row.firstChild.ariaExpanded = String(isOpen);
      if (isOpen !== row.children.length > 1) isOpen ? add(row, turnDetails(turn)) : row.lastChild.remove();
    });
    fill(footer, !turns.length && empty(...NOTHING), older !== null && more);
    back.ariaDisabled = String(older === null && (chosen ?? turns[0]) === turns.at(-1));
    forward.ariaDisabled = now.ariaDisabled = String(!chosen);
  }

  addEventListener(
    "keydown",
    (event) => {
      const by = { ArrowLeft: 1, ArrowRight: -1, ...(list.contains(event.target) && { ArrowDown: 1, ArrowUp: -1 }) }[
        event.key
      ];
      const isPlain = !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey);
      if (!by || !isPlain || event.target.closest("input, textarea, select, dialog, .viewport")) return;
      event.preventDefault();
      step(by);
    },
    { signal },
  );

  const more = h("button.quiet.more", { type: "button", onclick: () => inTurn(fetchOlder) }, "Show older turns");
  const back = iconButton("back", "Earlier revision", () => step(1));
  const forward = iconButton("forward", "Later revision", () => step(-1));
  const now = h("button.quiet.slim", { type: "button", onclick: () => choose(null) }, "Now");
  const scroller = h("div.scroller", problem.element, list, footer);
  return { element: card(["Timeline", h("div.row.tight.push", back, forward, now)], scroller), refresh };
}
