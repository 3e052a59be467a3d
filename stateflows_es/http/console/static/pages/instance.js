// One instance. Its worker tells its status, and the read model all else, so either may be missing.

import { diagramViewer } from "../diagram/viewer.js";
import { dataOf, factsOf, pendingOf, unknown } from "../instance/panels.js";
import { senderOf } from "../instance/sender.js";
import { watchStatus } from "../instance/status.js";
import { timelineOf } from "../instance/timeline.js";
import { fill, h } from "../lib/dom.js";
import { api } from "../lib/gateway.js";
import { linkTo } from "../lib/places.js";
import { onChange, poll } from "../lib/polling.js";
import { instanceName, moment, sentence } from "../lib/words.js";
import { freshness } from "../parts/freshness.js";
import { letterList } from "../parts/letters.js";
import { badge, card, heading, loading, notice, trouble } from "../parts/widgets.js";

const PERIOD = 2000;
const CATCHING_UP = 300;
const MOST_QUICK_LOOKS = 10;
const MOST_LETTERS = 3;

export async function instancePage({ app, query, signal }) {
  const place = { class: query.get("class"), instance: query.get("instance") };
  const about = await api("about", place, { signal });
  const known = { stored: undefined, isUnread: false, status: null, silence: null, past: null };
  const [badges, notices] = [h("div.row"), h("div.stack")];
  const [data, pending, details] = [0, 1, 2].map(() => h("div.padded.stack.tight", loading()));
  const dataMoment = h("span.push.when");
  const diagram = ["StateMachine", "Activity"].includes(about.kind) ? diagramCard(place, signal) : null;

  const sender = senderOf(about, refresh);
  const timeline = timelineOf(place, query.get("at"), signal, (past) => learn({ past }));
  const letters = letterList({ ...place, limit: MOST_LETTERS }, signal, {
    frame: (page, cards) => [
      cards,
      page.next && h("a", { href: linkTo("letters", place) }, "All letters of this instance"),
    ],
    onResult: refresh,
  });
  const askWorker = watchStatus(about, signal, (status, silence) => {
    learn({ status, silence });
    if (isBehind()) askReadModel();
  });

  const problem = trouble(() => {
    learn({ stored: null, isUnread: true });
    timeline.refresh();
  });
  let quickLooks = 0;
  const askReadModel = poll(signal, PERIOD, async () => {
    await problem.attempt(async () => {
      const [before, stored] = [known.stored, await api("instance", place, { signal })];
      learn({ stored, isUnread: false });
      const hasMoved = stored?.revision !== before?.revision || stored?.updated !== before?.updated;
      // One that is not stored may still have turns: a stateless action, or one that was deleted.
      if (hasMoved || !stored) timeline.refresh();
      if (hasMoved && before !== undefined) letters.refresh();
      if (hasMoved && before !== undefined && known.status && (stored?.revision ?? 0) !== (known.status.revision ?? 0))
        askWorker();
    });
    quickLooks = isBehind() ? quickLooks + 1 : 0;
    return quickLooks && quickLooks <= MOST_QUICK_LOOKS ? CATCHING_UP : PERIOD;
  });

  function isBehind() {
    return (known.status?.revision ?? 0) > (known.stored?.revision ?? 0);
  }

  function refresh() {
    askWorker();
    askReadModel();
    letters.refresh();
  }

  const showBadges = onChange((lifecycle, halts, isLive) =>
    fill(
      badges,
      lifecycle && badge(lifecycle),
      halts.map((halt) => badge(halt)),
      isLive && h("span.live", "Live"),
    ),
  );
  const showNotices = onChange((silence, paused) =>
    fill(
      notices,
      silence && notice("warn", "The status is not live", h("p", sentence(silence))),
      paused &&
        notice(
          "warn",
          ["Paused ", moment(paused.since), ` by ${paused.by}`],
          paused.reason && h("p", paused.reason),
          h("p", sentence("Its events wait for `stateflows resume`")),
        ),
    ),
  );
  const showData = onChange((isUnread, source, revision) => {
    fill(data, isUnread ? unknown() : dataOf(source));
    fill(dataMoment, pastBadge(revision));
  });
  const showPending = onChange((isUnread, timers, schedules, retry) =>
    fill(pending, isUnread ? unknown() : pendingOf({ timers, schedules, retry })),
  );
  const showFacts = onChange((...given) => fill(details, factsOf(about, ...given)));
  const showExpected = onChange(sender.expect);

  function learn(news) {
    const { stored, isUnread, status, silence, past } = Object.assign(known, news);
    const present = status?.response ?? stored;
    const states = present?.states ?? [];
    showBadges(
      about.is_stateless ? "Stateless" : present?.status,
      ["held", "waiting", "paused"].filter((halt) => (status ? present[halt] : stored?.halts.includes(halt))),
      Boolean(status),
    );
    showNotices(silence, present?.paused);
    showExpected(about.is_stateless ? null : (status?.metadata.expectedEvents ?? null), present?.status === "Finalized");
    if (stored !== undefined) {
      const source = past ?? stored;
      showData(
        isUnread && !past,
        source && ("data" in source ? { data: source.data, state_data: source.state_data } : {}),
        past?.revision,
      );
      showPending(isUnread, stored?.timers, stored?.schedules, stored?.retry);
      showFacts(stored, status, states);
    }
    if (stored !== undefined || status)
      diagram?.show((past ?? present)?.version || about.versions[0], past?.states ?? states, past?.revision);
  }
  learn({});

  const isListed = app.classes.some((each) => each.id === about.id);
  const crumbs = [
    ["Overview", linkTo("")],
    [about.name, isListed ? linkTo("class", { class: about.id }) : null],
  ];
  const cards = [card(["Data", dataMoment], data), card("Timers and schedules", pending), card("Details", details)];
  const [middle, side] = diagram ? [diagram.element, cards] : [cards.slice(0, 2), cards[2]];
  return [
    heading(instanceName(place.instance), { crumbs, beside: badges }),
    freshness(signal),
    problem.element,
    notices,
    letters.elements,
    h(
      "div.instance",
      h("div.middle.stack", middle),
      h("div.history", timeline.element),
      h("div.side.stack", sender.element, side),
    ),
  ];
}

function pastBadge(revision) {
  return revision != null && h("span.badge.warn", `After revision ${revision}`);
}

/** An instance's past may be on another version than its present. */
function diagramCard(place, signal) {
  const [when, controls, frame] = [h("span.when"), h("div.push"), h("div", loading())];
  const problem = trouble(() => fill(frame));
  const viewers = new Map();
  let latest;
  const show = onChange(async (version, states, revision) => {
    const turn = (latest = Symbol());
    if (!viewers.has(version))
      viewers.set(version, api("diagram", { ...place, version }, { signal }).then(diagramViewer));
    const viewer = await problem.attempt(() => viewers.get(version));
    if (!viewer) viewers.delete(version);
    if (!viewer || turn !== latest) return;
    if (!viewer.element.isConnected) {
      fill(frame, viewer.element);
      fill(controls, viewer.controls);
    }
    fill(when, pastBadge(revision));
    viewer.mark(states, revision != null);
  });
  return { element: card(["Diagram", when, controls], problem.element, frame), show };
}
