// Sends an event through the gateway's own route for it.

import { editorOf } from "../form/editor.js";
import { fill, h } from "../lib/dom.js";
import { Refusal, api } from "../lib/gateway.js";
import { sentence } from "../lib/words.js";
import { tree } from "../parts/values.js";
import { card, failure, notice, toneOf } from "../parts/widgets.js";

const MEANINGS = {
  NotConsumed: "No transition or handler took it, so nothing has changed",
  Deferred: "It is kept until a state takes it",
  Duplicated: "It had run already, and has not run again",
};
const RETRY = {
  true: "Retry sends it with the same Idempotency-Key, so it cannot run twice.",
  false: "This event is not deduplicated, so a retry may run it twice. Look at the timeline first.",
};

// crypto.randomUUID exists only on https and on localhost.
const newKey = () =>
  [...crypto.getRandomValues(new Uint32Array(4))].map((word) => word.toString(16).padStart(8, "0")).join("");

/** `expect(names)` sorts the events by a status's expected ones, or by nothing if it gets null. */
export function senderOf(about, onSent) {
  const [choices, slot] = [h("div.stack.tight"), h("div.stack")];
  const forms = new Map();
  const buttons = new Map(
    about.events.map((event) => [
      event,
      h("button.slim", { type: "button", "aria-pressed": "false", onclick: () => choose(event) }, event.name),
    ]),
  );

  function choose(event) {
    const isChosen = buttons.get(event).ariaPressed !== "true";
    for (const [other, button] of buttons) button.ariaPressed = String(isChosen && other === event);
    // Kept, so that what was typed and the key of an unanswered send outlast a look at another event.
    if (!forms.has(event)) forms.set(event, formOf(event, onSent));
    fill(slot, isChosen && forms.get(event));
  }

  function expect(names, hasEnded) {
    const focused = document.activeElement;
    const isExpected = (event) => (event.expected_as ? names?.includes(event.expected_as) : !hasEnded);
    const groups = names
      ? Object.groupBy(about.events, (event) => (isExpected(event) ? "Expected" : "Others"))
      : { Events: about.events };
    const group = (title) =>
      groups[title] && [
        h("h3", title),
        h(
          "div.row.tight",
          { role: "group", "aria-label": title },
          groups[title].map((event) => buttons.get(event)),
        ),
      ];
    fill(
      choices,
      about.events.length
        ? ["Events", "Expected", "Others"].map(group)
        : h("p.muted", "There is no event that you may send."),
    );
    if (choices.contains(focused)) focused.focus();
  }
  return { element: card("Send an event", h("div.padded.stack.sender", choices, slot)), expect };
}

function formOf(event, onSent) {
  const hasData = event.schema && Object.keys(event.schema.properties ?? { any: true }).length > 0;
  const editor = hasData ? editorOf(event.schema) : null;
  const [outcome, submit] = [h("div.stack"), h("button.primary", `Send ${event.name}`)];
  let unanswered = null;

  async function onsubmit(submission) {
    submission.preventDefault();
    if (submit.ariaDisabled) return;
    const data = editor ? editor.read() : {};
    if (data === undefined) return;
    const body = event.wrapper ? { [event.wrapper]: data } : {};
    const text = JSON.stringify(body);
    const attempt = unanswered?.text === text ? unanswered : { text, key: newKey() };
    submit.ariaDisabled = "true";
    fill(outcome, h("p.muted.small", { role: "status" }, "Waiting for a worker…"));
    const reply = await api(event.url, {}, { body, headers: { "Idempotency-Key": attempt.key } }).catch(replyIn);
    const isUnknown = reply instanceof Refusal && (reply.status === 0 || reply.status >= 500);
    unanswered = isUnknown ? attempt : null;
    submit.ariaDisabled = null;
    fill(submit, `${isUnknown ? "Retry" : "Send"} ${event.name}`);
    fill(
      outcome,
      isUnknown ? unknown(reply, event) : reply instanceof Refusal ? failure(reply) : describe(reply, editor),
    );
    onSent();
  }
  return h(
    "form.stack",
    { onsubmit, novalidate: true, "aria-label": event.name },
    editor?.element,
    h("div.row", submit, editor?.switcher),
    outcome,
  );
}

/** An event that was turned away has an error's code, but an ordinary reply. */
function replyIn(error) {
  if (!(error instanceof Refusal)) throw error;
  return error.body?.statusText ? error.body : error;
}

function unknown(refusal, event) {
  const cause = refusal.message
    .replace(/^the outcome is unknown: /, "")
    .replace(/ (To retry safely|Sent again),.*/s, "");
  return notice("warn", "The outcome is unknown", h("p", sentence(cause)), h("p", RETRY[event.is_once]));
}

function describe(reply, editor) {
  const unplaced = (reply.eventValidation?.validationResults ?? []).flatMap(({ errorMessage, memberNames }) => {
    const placed = memberNames.map((path) => editor?.blame(path.replace(/^tokens\.(?=\d)/, ""), errorMessage));
    return placed.some(Boolean) ? [] : [`${memberNames.map((name) => `${name}: `).join("")}${errorMessage}`];
  });
  return notice(
    toneOf(reply.statusText),
    [reply.statusText, reply.revision && `, as revision ${reply.revision}`],
    MEANINGS[reply.statusText] && h("p", sentence(MEANINGS[reply.statusText])),
    [...unplaced, ...(reply.errors ?? [])].map((text) => h("p", text)),
    "response" in reply && tree(reply.response),
  );
}
