// Numbers, times and sentences as people read them.

import { h } from "./dom.js";

const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];
// So that a rounded number never reads 60 minutes or 24 hours.
const NEARLY = 0.97;
const RELATIVE = new Intl.RelativeTimeFormat("en");
const CLOCK = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "medium" });

export const KINDS = {
  StateMachine: ["State machine", "State machines"],
  Activity: ["Activity", "Activities"],
  Entity: ["Entity", "Entities"],
  Action: ["Action", "Actions"],
};

export const count = (number) => number.toLocaleString("en");
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const instanceName = (name) => (name === "" ? "(default)" : name.trim() === name ? name : `“${name}”`);

function distance(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  if (Math.abs(seconds) < 2) return "now";
  const [unit, size] = UNITS.find(([, each]) => Math.abs(seconds) >= each * NEARLY);
  return RELATIVE.format(Math.round(seconds / size), unit);
}

export const clockTime = (time) => CLOCK.format(new Date(time));

/** Such as "3 minutes ago", which `keepTimesFresh` keeps true. */
export function moment(time) {
  return h("time", { datetime: time, title: `${clockTime(time)} (${time})` }, distance(time));
}

export function keepTimesFresh() {
  setInterval(() => {
    for (const time of document.querySelectorAll("time")) time.textContent = distance(time.dateTime);
  }, 5000);
}

/** A message of the gateway, with its `commands` set as code. */
export function sentence(message) {
  const text = message.replace(/^[a-z]+\b(?![_./])/, (word) => word[0].toUpperCase() + word.slice(1));
  return (/[.!?]$/.test(text) ? text : `${text}.`)
    .split("`")
    .map((part, index) => (index % 2 ? h("code", part) : part));
}
