// Builds elements. A string only ever becomes a text node or an attribute's value, never markup.

const SVG = "http://www.w3.org/2000/svg";

// Control characters are spelt out, and so are the marks that would reverse the text around them.
const UNSEEN = /[\u0000-\u001f\u007f-\u009f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;
const ESCAPES = { "\n": "\\n", "\r": "\\r", "\t": "\\t", "\0": "\\0" };

export function visible(text) {
  return text.replace(UNSEEN, (c) => ESCAPES[c] ?? `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function nodesOf(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : visible(String(child))));
}

export function fill(element, ...children) {
  element.replaceChildren(...nodesOf(children));
  return element;
}

export function add(element, ...children) {
  element.append(...nodesOf(children));
  return element;
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return add(element, rest);
}

/** `h("a.chip", {href}, "text")`. The attributes are optional, and `onclick` and its like are listeners. */
export function h(selector, ...rest) {
  return build((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return build((tag) => document.createElementNS(SVG, tag), selector, rest);
}

let lastId = 0;

export function newId() {
  return `id${++lastId}`;
}
