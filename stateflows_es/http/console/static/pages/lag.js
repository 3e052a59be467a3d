// How far the workers and the projector are behind, by partition.

import { fill, h } from "../lib/dom.js";
import { api } from "../lib/gateway.js";
import { onChange, poll } from "../lib/polling.js";
import { count, counted } from "../lib/words.js";
import { showWarning, warningOf } from "../parts/freshness.js";
import { card, heading, loading, table, trouble } from "../parts/widgets.js";

const INPUTS = { events: "Events", internal: "Internal", control: "Control", sources: "Sources" };
const NO_WORKER = ["No worker is running", "Events wait in Kafka until you start `stateflows worker`"];

export function lagPage({ signal }) {
  return [
    heading("Lag", {
      below: "In Kafka offsets, for all tenants together. A commit takes an offset or two of its own.",
    }),
    h("div.lags", panel("Workers", "workers", ofWorkers, signal), panel("Projector", "projector", ofProjector, signal)),
  ];
}

function panel(title, of, describe, signal) {
  const [running, warning, body] = [h("span.push"), h("div.stack"), h("div", loading())];
  const problem = trouble(() => {
    for (const slot of [running, warning, body]) fill(slot);
    show(null);
  });
  const show = onChange((lag) => {
    if (!lag) return;
    const about = describe(lag);
    fill(running, h(`span.badge.${about.running ? "good" : "bad"}`, `${about.running} running`));
    showWarning(warning, about.warning);
    fill(body, h("p.total.padded", h("strong", count(about.behind)), ` behind ${about.what}`), about.tables);
  });
  poll(signal, 2000, () => problem.attempt(async () => show(await api("lag", { of }, { signal }))));
  return card([title, running], problem.element, warning, body);
}

const figure = (number) => (number ? h("strong", count(number)) : h("span.muted", "0"));
const partitionColumn = { name: "Partition", cell: (row) => `Partition ${row.partition}` };

function ofWorkers({ workers, partitions }) {
  const inputs = Object.keys(INPUTS).filter((input) => partitions.some((partition) => input in partition));
  const columns = inputs.map((input) => ({ name: INPUTS[input], isNumber: true, cell: (row) => figure(row[input]) }));
  return {
    running: workers,
    warning: !workers && NO_WORKER,
    behind: partitions.flatMap(Object.values).reduce((a, b) => a + b, 0),
    what: `the inputs of ${counted(partitions.length, "partition")}`,
    tables: table(
      [partitionColumn, ...columns],
      partitions.map((row, partition) => ({ ...row, partition })),
    ),
  };
}

function ofProjector(lag) {
  const behind = {
    name: "Behind",
    isNumber: true,
    cell: (row) => [figure(row.behind), row.error && h("p.fault", `Stopped: ${row.error}`)],
  };
  const offsets = [
    { name: "Position", isNumber: true, cell: (row) => count(row.position) },
    { name: "End", isNumber: true, cell: (row) => count(row.end) },
  ];
  return {
    running: lag.projectors,
    warning: warningOf(lag),
    behind: lag.behind,
    what: "the journal",
    tables: [
      table([partitionColumn, ...offsets, behind], lag.partitions),
      lag.projections.length > 0 && table([{ name: "Projection", cell: (row) => row.name }, behind], lag.projections),
    ],
  };
}
