// Warns when what a page shows from the read model may be out of date.

import { fill, h } from "../lib/dom.js";
import { Refusal, api } from "../lib/gateway.js";
import { onChange, poll } from "../lib/polling.js";
import { counted, sentence } from "../lib/words.js";
import { notice } from "./widgets.js";

const FAR_BEHIND = 5000;

export function warningOf({ projectors, partitions, behind }) {
  const stopped = partitions.find((partition) => partition.error);
  if (!projectors) {
    return [
      "No projector is running",
      "Counts, lists and timelines stand still until you start `stateflows projector`",
    ];
  }
  if (stopped) return [`The projection of partition ${stopped.partition} has stopped`, stopped.error];
  if (behind > FAR_BEHIND) return ["The projector is catching up", `It is ${counted(behind, "record")} behind`];
  return null;
}

export function showWarning(slot, warning) {
  fill(slot, warning && notice("warn", warning[0], h("p", sentence(warning[1]))));
}

export function freshness(signal) {
  const element = h("div.stack");
  const show = onChange((warning) => showWarning(element, warning));
  poll(signal, 5000, async () => {
    try {
      show(warningOf(await api("lag", { of: "projector" }, { signal, isAside: true })));
    } catch (error) {
      if (!(error instanceof Refusal || signal.aborted)) throw error;
      // The page's own request says why the read model fails. A caller who may not ask need not ask again.
      show(null);
      return [401, 403, 404].includes(error.status) ? 3_600_000 : undefined;
    }
  });
  return element;
}
