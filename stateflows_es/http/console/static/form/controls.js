// The control for each kind of single value. `read` gives undefined for a blank one, and throws `Mistake`.

import { h } from "../lib/dom.js";
import { parse } from "../lib/json.js";

export class Mistake extends Error {}

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const INTEGER = /^-?(0|[1-9]\d*)$/;

export function readJson(text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Mistake(`This is not JSON: ${error.message}`);
  }
}

function typed(input, schema, convert) {
  if (schema.default != null) {
    input.placeholder = typeof schema.default === "string" ? schema.default : JSON.stringify(schema.default);
  }
  const read = () => {
    if (input.validity.badInput) throw new Mistake("This is incomplete.");
    return input.value === "" ? undefined : convert(input.value);
  };
  return { input, read };
}

// A number stays text from the keyboard to the request, so no digit passes through a double.
function numeric(schema, pattern, what, convert) {
  return typed(h("input.mono", { autocomplete: "off", spellcheck: "false" }), schema, (text) => {
    if (!pattern.test(text.trim())) throw new Mistake(`Give ${what}.`);
    return convert(text.trim());
  });
}

function withOffset(local) {
  const minutes = -new Date(local).getTimezoneOffset();
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  const offset = `${minutes < 0 ? "-" : "+"}${two(Math.abs(minutes) / 60)}:${two(Math.abs(minutes) % 60)}`;
  return `${local.length === 16 ? `${local}:00` : local}${offset}`;
}

function choice(schema) {
  const values = schema.enum ?? ("const" in schema ? [schema.const] : [true, false]);
  const spelt = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const input = h(
    "select",
    values.length > 1 && h("option", { value: "" }, schema.default == null ? "" : `${spelt(schema.default)} (default)`),
    values.map((value, index) => h("option", { value: index }, spelt(value))),
  );
  return { input, read: () => values[input.value] };
}

export const CONTROLS = {
  choice,
  string: (schema) => typed(h("input", { autocomplete: "off" }), schema, (text) => text),
  integer: (schema) => numeric(schema, INTEGER, "a whole number, such as 42", JSON.rawJSON),
  number: (schema) => numeric(schema, NUMBER, "a number, such as 1.5", JSON.rawJSON),
  decimal: (schema) => numeric(schema, NUMBER, "a number, such as 19.90", (text) => text),
  date: (schema) => typed(h("input", { type: "date" }), schema, (text) => text),
  time: (schema) => typed(h("input", { type: "time", step: 1 }), schema, (text) => text),
  "date-time": (schema) => typed(h("input", { type: "datetime-local", step: 1 }), schema, withOffset),
  json: (schema) => typed(h("textarea.mono", { rows: 2, spellcheck: "false" }), schema, readJson),
};
