// Starts the console, and shows the page that the address names.

import { add, fill, h } from "./lib/dom.js";
import { api, token } from "./lib/gateway.js";
import { keepsDigits } from "./lib/json.js";
import { here, linkTo } from "./lib/places.js";
import { keepTimesFresh } from "./lib/words.js";
import { classPage } from "./pages/class.js";
import { instancePage } from "./pages/instance.js";
import { lagPage } from "./pages/lag.js";
import { lettersPage } from "./pages/letters.js";
import { loginPage } from "./pages/login.js";
import { overviewPage } from "./pages/overview.js";
import { searchPage } from "./pages/search.js";
import { icon, iconButton } from "./parts/icons.js";
import { empty, failure, loading, notice } from "./parts/widgets.js";

const PAGES = new Map(
  Object.entries({
    overview: overviewPage,
    class: classPage,
    instance: instancePage,
    search: searchPage,
    letters: lettersPage,
    lag: lagPage,
  }),
);

const [main, menu, finder] = ["main", ".topbar nav", ".finder"].map((selector) => document.querySelector(selector));
const search = finder.querySelector("input");
let visit = new AbortController();
let app = null;
let outdated = null;

/** Ends the requests, polls and streams of the page before. */
function leave() {
  visit.abort();
  visit = new AbortController();
  return visit.signal;
}

async function show() {
  const signal = leave();
  const { page, query } = here();
  const name = page || "overview";
  fill(main, loading());
  try {
    app ??= await api("app", {}, { signal });
    showFrame(name);
    search.value = name === "search" ? (query.get("search") ?? "") : "";
    const content = await (PAGES.get(name) ?? missingPage)({ app, query, signal });
    if (!signal.aborted) fill(main, h("div.stack", outdated, content));
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === undefined) throw error;
    showFrame(name);
    fill(main, h("div.stack", failure(error), h("div", h("button", { onclick: show }, "Try again"))));
  }
}

function missingPage() {
  return empty("There is no such page", "Go on from the overview.");
}

function showFrame(page) {
  const name = document.querySelector("#app");
  menu.hidden = finder.hidden = name.hidden = !app;
  fill(name, app?.name);
  for (const link of menu.children) link.ariaCurrent = link.dataset.pages.split(" ").includes(page) ? "page" : null;
  fill(
    document.querySelector("#session"),
    app?.caller && h("span.small", app.caller, h("span.muted", ` · ${app.tenant}`)),
    app?.may_sign_in && !app.caller && h("button.slim", { onclick: () => askForToken(null) }, "Sign in"),
    token.get() && iconButton("leave", "Sign out", () => signIn(null)),
  );
}

function signIn(text) {
  token.set(text);
  app = null;
  show();
}

function askForToken(refusal) {
  leave();
  token.set((app = null));
  showFrame();
  fill(main, loginPage(refusal, signIn)).querySelector("input").focus();
}

addEventListener("unauthorized", ({ detail }) => askForToken(token.get() && detail));

// Reloading unasked would lose what has been typed.
addEventListener(
  "redefined",
  () => {
    const reload = h("div.row", h("button.slim", { onclick: () => location.reload() }, "Reload"));
    outdated = notice("warn", "The app's code has changed", h("p", "Diagrams and forms may be out of date."), reload);
    main.querySelector(":scope > .stack")?.prepend(outdated);
  },
  { once: true },
);

addEventListener("hashchange", async () => {
  scrollTo(0, 0);
  if (document.activeElement !== search) main.focus({ preventScroll: true });
  await show();
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});

finder.addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = linkTo("search", { search: search.value });
});

add(finder, icon("search"));
add(document.querySelector("#theme"), icon("theme"));
keepTimesFresh();
if (keepsDigits) show();
else fill(main, empty("This browser is too old", "It would round large numbers. Use a current one."));
