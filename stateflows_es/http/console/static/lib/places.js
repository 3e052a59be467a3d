// The console's addresses. They lie in the fragment, so that they survive a reload wherever the gateway is mounted.

import { queryOf } from "./gateway.js";

export function linkTo(page, parameters = {}) {
  return `#/${page}${queryOf(parameters)}`;
}

export function linkToInstance(classId, instance) {
  return linkTo("instance", { class: classId, instance });
}

export function here() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { page, query: new URLSearchParams(query) };
}

/** Changes a parameter of the address, without a step in the browser's history. */
export function note(name, value) {
  const { page, query } = here();
  if (value == null) query.delete(name);
  else query.set(name, value);
  history.replaceState(null, "", `#/${page}?${query}`);
}
