// Open dead letters and held events, with their buttons.

import { fill, h } from "../lib/dom.js";
import { Refusal, api } from "../lib/gateway.js";
import { linkToInstance } from "../lib/places.js";
import { onChange, poll } from "../lib/polling.js";
import { instanceName, moment, sentence } from "../lib/words.js";
import { tree, withheld } from "./values.js";
import { badge, confirm, notice, trouble } from "./widgets.js";

const PERIOD = 2000;
const CATCHING_UP = 250;
const RISK = "An event that runs out of order can corrupt the instance, and no error will show it.";
const OVERRULINGS = {
  force: ["The instance has moved on", `It has had a turn since this event failed. ${RISK}`, "Force the redrive"],
  out_of_order: [
    "An earlier letter is open",
    `It is safer to redrive or discard that one first. ${RISK}`,
    "Redrive out of order",
  ],
};
const RESULTS = {
  redriven: ["good", ({ detail }) => `It ran, and ended ${detail}`],
  resumed: ["good", () => "The hold is lifted. If the event fails again, it is held again"],
  discarded: ["good", () => "It will never run"],
  "no longer open": ["plain", () => "It has run or been discarded since this page showed it"],
  "still open": ["bad", ({ detail }) => `It failed again${detail && `, and ended ${detail}`}`],
  refused: ["warn", ({ detail }) => detail],
};

/** `frame(page, cards)` gives what surrounds the cards. `onResult` follows each redrive or discard. */
export function letterList(parameters, signal, { frame, onResult = () => {}, onFailure }) {
  const [list, outcome] = [h("div.stack"), h("div.stack", { tabindex: -1 })];
  const [loadProblem, orderProblem] = [
    trouble(onFailure),
    trouble(() => orderProblem.element.scrollIntoView({ block: "nearest" })),
  ];
  const show = onChange((page) =>
    fill(
      list,
      frame(
        page,
        page.items.map((letter) => letterCard(letter, act)),
      ),
    ),
  );
  let hurriedUntil = 0;
  const load = poll(signal, PERIOD, async () => {
    await loadProblem.attempt(async () => show(await api("letters", parameters, { signal })));
    return Date.now() < hurriedUntil ? CATCHING_UP : PERIOD;
  });

  /** The projector is a moment behind the worker that has just answered. */
  function refresh() {
    hurriedUntil = Date.now() + PERIOD / 2;
    load();
  }

  async function act(deed, letter, button) {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    fill(outcome);
    const answer = await orderProblem.attempt(() => deed(letter).catch(explainTimeout));
    button.ariaDisabled = null;
    if (!answer) return;
    const [tone, words] = RESULTS[answer.result];
    fill(outcome, notice(tone, `${letter.type ?? "The record"}: ${answer.result}`, h("p", sentence(words(answer)))));
    outcome.focus(); // The button is about to go.
    refresh();
    onResult();
  }
  return { problem: loadProblem.element, elements: [orderProblem.element, outcome, list], refresh };
}

function explainTimeout(error) {
  if (error.status !== 504) throw error;
  throw new Refusal(504, `${error.message}. It is safe to try again: a letter runs only once`);
}

const choiceOf = ({ address, letter, event_id }) => ({ address, letter, event_id });

/** It asks the owner first, and overrules each refusal only once the user has agreed to just that. */
async function redrive(letter, consents = {}) {
  const answer = await api("redrive", {}, { body: { ...choiceOf(letter), ...consents } });
  const option = answer.overruled_by;
  if (!option || consents[option]) return answer;
  if (await confirm(...OVERRULINGS[option])) return redrive(letter, { ...consents, [option]: true });
  return { ...answer, detail: `${OVERRULINGS[option][0]}, so nothing was run` };
}

async function discard(letter) {
  const text =
    letter.state === "dead" ? "It will never run." : "It will never run, and the events behind it will go on.";
  if (await confirm(`Discard ${letter.type ?? "this record"}?`, text, "Discard"))
    return api("discard", {}, { body: choiceOf(letter) });
}

function letterCard(letter, act) {
  const { to } = letter;
  const button = (text, deed) => h("button", { onclick: (event) => act(deed, letter, event.currentTarget) }, text);
  const remark = letter.cannot_redrive
    ? sentence(`It cannot be redriven: ${letter.cannot_redrive}`)
    : letter.moved_on && "The instance has moved on since, so a redrive asks first.";
  return h(
    "article.card.letter",
    { "aria-label": "Letter" },
    h(
      "div.stack.tight",
      h(
        "div.row",
        h("strong", letter.is_withheld ? "An event" : (letter.type ?? "A record")),
        h("span.muted", "for"),
        to
          ? h("a", { href: linkToInstance(to.class, to.instance) }, `${to.name} ${instanceName(to.instance)}`)
          : h("code", letter.key ?? "no instance"),
        letter.state !== "waiting" && badge(letter.status),
        letter.state !== "dead" && badge(letter.state),
        h("span.muted.small", moment(letter.time)),
      ),
      letter.is_withheld ? withheld("this event") : letter.error == null ? withheld("its cause") : cause(letter.error),
      letter.data != null && JSON.stringify(letter.data) !== "{}" && tree(letter.data),
      remark && h("p.small.remark", remark),
      !letter.is_withheld &&
        h("p.muted.mono", [letter.event_id && `id ${letter.event_id}`, letter.origin].filter(Boolean).join(" · ")),
    ),
    h(
      "div.row",
      letter.may.includes("redrive") &&
        !letter.cannot_redrive &&
        button(letter.state === "dead" ? "Redrive" : "Resume", redrive),
      letter.may.includes("discard") && button("Discard", discard),
    ),
  );
}

export function cause(text) {
  return h(
    "div.cause",
    text.split("\n").map((line) => h("p.mono", line)),
  );
}
