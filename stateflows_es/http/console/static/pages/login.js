import { fill, h } from "../lib/dom.js";
import { failure } from "../parts/widgets.js";

/** `refusal` is what the gateway said of the last token, if there was one. */
export function loginPage(refusal, signIn) {
  const input = h("input.mono", { id: "token", type: "password", autocomplete: "off", required: true });
  const fault = h("p.fault", { role: "alert" });
  function onsubmit(event) {
    event.preventDefault();
    const text = input.value.trim().replace(/^Bearer\s+/i, "");
    if (/^[!-~]+$/.test(text)) signIn(text);
    else fill(fault, "A token has only ASCII letters, digits and signs, and no spaces.");
  }
  document.title = "Sign in · Stateflows";
  return h(
    "form.card.login.stack",
    { onsubmit },
    h("div.stack.tight", h("h1", "Sign in"), h("p.muted", "This gateway needs a token from your identity provider.")),
    refusal && failure(refusal),
    h("div.field", h("label", { for: "token" }, "Bearer token"), input, fault),
    h("button.primary", "Sign in"),
    h("p.muted.small", "The token stays in this tab, and is sent only to this gateway."),
  );
}
