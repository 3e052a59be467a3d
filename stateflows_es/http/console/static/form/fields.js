// The fields of a form, from a JSON Schema.
//
// A field has an `element`; `read(mistakes)`, which gives its value and adds each field at fault to the list;
// `child(name)`, the field of a member or an item; and `blame(message)`.

import { add, fill, h, newId } from "../lib/dom.js";
import { iconButton } from "../parts/icons.js";
import { CONTROLS, Mistake } from "./controls.js";
import { kindOf, resolve } from "./schemas.js";

const GROUPS = { object, tuple, list, map };
const HINTS = { choice: "", string: "", tuple: "", object: "", "date-time": "local time", json: "JSON" };

/** With no name, a group has no frame. That suits the event itself. */
export function fieldOf(given, root, name, isRequired) {
  const schema = resolve(given, root);
  const kind = kindOf(schema);
  const hint = [HINTS[kind] ?? kind, !isRequired && "optional"].filter(Boolean).join(", ");
  const fault = h("p.fault", { id: newId() });
  const about = schema.description && name != null && h("p.muted.small", schema.description.split("\n")[0]);
  const parts = { schema, root, name, isRequired, fault, about, caption: [h("span", name), h("span.hint", hint)] };
  return kind in GROUPS ? group(kind, parts) : single(kind, parts);
}

function single(kind, { schema, name, isRequired, fault, about, caption }) {
  const { input, read } = CONTROLS[kind](schema);
  Object.assign(input, { id: newId(), name: name ?? "" });
  input.setAttribute("aria-describedby", fault.id);
  const field = {
    element: h("div.field", h("label", { for: input.id }, caption), input, about, fault),
    child: () => undefined,
    blame(message) {
      fill(fault, message);
      input.setAttribute("aria-invalid", "true");
    },
    read(mistakes) {
      try {
        const value = read();
        if (value !== undefined || !isRequired) return value;
        if (schema.isNullable) return null;
        if (kind === "string") return "";
        throw new Mistake("This is required.");
      } catch (error) {
        if (!(error instanceof Mistake)) throw error;
        mistakes.push([field, error.message]);
      }
    },
  };
  return field;
}

/** One that may be left out is built only when it is asked for, which also ends a type that holds itself. */
function group(kind, { schema, root, name, isRequired, fault, about, caption }) {
  const body = h("div.stack.tight");
  let inner = null;
  const include = (isIncluded) => {
    inner = isIncluded ? GROUPS[kind](schema, root) : null;
    fill(body, inner?.elements);
  };
  const mayLack = !isRequired || schema.isNullable;
  const tick = mayLack && h("input", { type: "checkbox", onchange: () => include(tick.checked) });
  include(!mayLack);
  return {
    element:
      name == null ? h("div", body, fault) : h("fieldset", h("legend", h("label", tick, caption)), about, body, fault),
    child: (part) => inner?.child(part),
    blame: (message) => fill(fault, message),
    read: (mistakes) => (inner ? inner.read(mistakes) : isRequired ? null : undefined),
  };
}

function object(schema, root) {
  const members = Object.entries(schema.properties).map(([name, member]) => [
    name,
    fieldOf(member, root, name, schema.required?.includes(name)),
  ]);
  return {
    elements: members.map(([, field]) => field.element),
    child: (name) => new Map(members).get(name),
    read: (mistakes) => Object.fromEntries(members.map(([name, field]) => [name, field.read(mistakes)])),
  };
}

function tuple(schema, root) {
  const items = schema.prefixItems.map((item, index) => fieldOf(item, root, item.title ?? `item ${index + 1}`, true));
  return {
    elements: items.map((field) => field.element),
    child: (index) => items[index],
    read: (mistakes) => items.map((field) => field.read(mistakes)),
  };
}

/** Rows that can be added and removed. `make` gives the fields of one. */
function rowsOf(what, least, make) {
  const rows = new Set();
  const holder = h("div.stack.tight");
  const more = h(
    "button.quiet.slim",
    { type: "button", onclick: () => addRow().querySelector("input, select, textarea")?.focus() },
    `Add ${what}`,
  );
  function addRow() {
    const fields = make();
    const remove = () => {
      rows.delete(fields);
      element.remove();
      more.focus();
    };
    const element = h(
      "div.item",
      fields.map((field) => field.element),
      iconButton("close", `Remove ${what}`, remove),
    );
    rows.add(fields);
    add(holder, element);
    return element;
  }
  if (least > 0) addRow();
  return { elements: [holder, h("div", more)], all: () => [...rows] };
}

function list(schema, root) {
  const { elements, all } = rowsOf("item", schema.minItems, () => [fieldOf(schema.items, root, "item", true)]);
  return {
    elements,
    child: (index) => all()[index]?.[0],
    read: (mistakes) => all().map(([item]) => item.read(mistakes)),
  };
}

function map(schema, root) {
  const values = Object.values(schema.patternProperties ?? {})[0] ?? schema.additionalProperties;
  const { elements, all } = rowsOf("entry", schema.minProperties, () => [
    fieldOf({ ...schema.propertyNames, type: "string" }, root, "key", true),
    fieldOf(values, root, "value", true),
  ]);
  function read(mistakes) {
    const entries = new Map();
    for (const [key, value] of all()) {
      const name = key.read(mistakes);
      if (entries.has(name)) mistakes.push([key, "This key is given twice."]);
      entries.set(name, value.read(mistakes));
    }
    return Object.fromEntries(entries);
  }
  return { elements, read, child: (name) => all().find(([key]) => key.read([]) === name)?.[1] };
}
