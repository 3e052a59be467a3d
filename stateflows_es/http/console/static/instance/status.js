// An instance's status, from its worker, kept up to date by its stream and by asking.

import { api, listen } from "../lib/gateway.js";
import { poll } from "../lib/polling.js";

// A status request is a record in Kafka, so a stream that works makes most of them needless.
// One that fails is even a turn, so it is not repeated.
const PERIOD = { streaming: 30_000, polling: 4000, failed: 86_400_000 };
const FAILED = 422;
const SHORTEST_GAP = 250;
const PATIENCE = 3000;
const RECONNECT = 3000;

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** `show` gets the gateway's reply, or null and why there is none. The function that comes back asks at once. */
export function watchStatus(about, signal, show) {
  let isStreaming = false;
  const ask = poll(signal, PERIOD.polling, async () => {
    const slow = setTimeout(
      () => show(null, "no worker has answered yet. Check that `stateflows worker` is running"),
      PATIENCE,
    );
    try {
      show(await api(about.status, {}, { signal }));
    } catch (error) {
      if (error.status === undefined && !signal.aborted) throw error;
      if (!signal.aborted) show(null, error.message);
      return error.status === FAILED ? PERIOD.failed : PERIOD.polling;
    } finally {
      clearTimeout(slow);
    }
    await pause(SHORTEST_GAP);
    return isStreaming ? PERIOD.streaming : PERIOD.polling;
  });

  function onNews() {
    isStreaming = true;
    ask();
  }

  // A browser has only six connections to a host, so a hidden tab gives its stream up.
  if (about.stream) {
    poll(signal, RECONNECT, async () => {
      const hiding = new AbortController();
      document.addEventListener("visibilitychange", () => hiding.abort(), { once: true, signal: hiding.signal });
      const refusal = await listen(about.stream, AbortSignal.any([signal, hiding.signal]), onNews).catch(
        (error) => error,
      );
      hiding.abort();
      if (isStreaming) ask();
      isStreaming = false;
      if (refusal?.status === FAILED) return PERIOD.failed;
      return refusal?.status >= 400 && refusal.status < 500 ? PERIOD.streaming : RECONNECT;
    });
  }
  return ask;
}
