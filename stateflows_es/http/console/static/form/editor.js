// An event's data, as fields or as JSON.

import { fill, h } from "../lib/dom.js";
import { Mistake, readJson } from "./controls.js";
import { fieldOf } from "./fields.js";

/** `read()` gives the data, or undefined once it has shown what is wrong. `blame(path, message)` shows a refusal. */
export function editorOf(schema) {
  const root = fieldOf(schema, schema, null, true);
  const text = h("textarea.mono", { rows: 7, spellcheck: "false", "aria-label": "Event as JSON" });
  const textFault = h("p.fault");
  const raw = h("div.field", { hidden: true }, text, textFault);
  let copied = "";

  function toggle() {
    [raw.hidden, root.element.hidden] = [root.element.hidden, raw.hidden];
    fill(switcher, raw.hidden ? "Edit as JSON" : "Back to the form");
    // What was typed as JSON is never overwritten.
    if (text.value === copied) text.value = copied = JSON.stringify(root.read([]) ?? {}, null, 2);
  }

  function read() {
    for (const fault of element.querySelectorAll(".fault")) fill(fault);
    for (const input of element.querySelectorAll("[aria-invalid]")) input.removeAttribute("aria-invalid");
    const mistakes = [];
    try {
      const value = raw.hidden ? root.read(mistakes) : readJson(text.value);
      for (const [field, message] of mistakes) field.blame(message);
      if (!mistakes.length) return value;
      element.querySelector("[aria-invalid]")?.focus();
    } catch (error) {
      if (!(error instanceof Mistake)) throw error;
      fill(textFault, error.message);
    }
  }

  /** Gives whether a field has taken the message. */
  function blame(path, message) {
    let field = root;
    for (const part of raw.hidden ? path.split(".") : []) field = field.child(part) ?? field;
    if (field !== root) field.blame(message);
    return field !== root;
  }

  const switcher = h("button.quiet", { type: "button", onclick: toggle }, "Edit as JSON");
  const element = h("div", root.element, raw);
  return { element, switcher, read, blame };
}
