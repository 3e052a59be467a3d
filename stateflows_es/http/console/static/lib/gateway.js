// Requests to the gateway, with the bearer token of this tab.

import { parse } from "./json.js";

const TOKEN = `stateflows.token ${location.pathname}`;
const API = new URL("../../api/", import.meta.url);
let definitions;

/** `status` is 0 if there was no answer. */
export class Refusal extends Error {
  constructor(status, message, body) {
    super(message);
    Object.assign(this, { status, body });
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (text) => (text ? sessionStorage.setItem(TOKEN, text) : sessionStorage.removeItem(TOKEN)),
};

export function queryOf(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const query = new URLSearchParams(pairs.filter(([, value]) => value != null)).toString();
  return query && `?${query}`;
}

async function open(url, { body, headers, signal, isAside }) {
  const response = await fetch(url, {
    method: body === undefined ? "GET" : "POST",
    body: body === undefined ? undefined : JSON.stringify(body),
    headers: {
      ...(body !== undefined && { "Content-Type": "application/json" }),
      ...(token.get() && { Authorization: `Bearer ${token.get()}` }),
      ...headers,
    },
    cache: "no-store",
    signal,
  }).catch(unreachable);
  const code = response.headers.get("Stateflows-Definitions");
  if (code && code !== (definitions ??= code)) dispatchEvent(new Event("redefined"));
  if (response.ok) return response;
  const answer = await response
    .text()
    .then(parse)
    .catch(() => null);
  const cause = answer?.detail ?? answer?.errors?.join("; ") ?? `the gateway answered ${response.status}`;
  const refusal = new Refusal(response.status, cause, answer);
  if (response.status === 401 && !isAside) dispatchEvent(new CustomEvent("unauthorized", { detail: refusal }));
  throw refusal;
}

function unreachable(error) {
  throw error.name === "AbortError" ? error : new Refusal(0, "the gateway does not answer. Check that it is running");
}

/**
 * `route` is relative to the console's own. With a `body` it is a POST. A 401 asks for a token, unless the request
 * `isAside`: one that the page can do without.
 */
export async function api(route, parameters = {}, options = {}) {
  const response = await open(new URL(route + queryOf(parameters), API), options);
  return parse(await response.text().catch(unreachable));
}

/** Calls back when the stream opens and after each server-sent event, until it ends. EventSource cannot send a token. */
export async function listen(route, signal, onNews) {
  const response = await open(new URL(route, API), { signal, isAside: true });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  onNews();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const messages = (rest + chunk.value).split("\n\n");
    rest = messages.pop();
    if (messages.some((message) => /^data:/m.test(message))) onNews();
  }
}
