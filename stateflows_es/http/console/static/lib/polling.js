// Keeps a part of a page up to date.

/**
 * Runs `load` now and then again, one run at a time, until the signal ends it. A hidden tab rests. `load` may give the
 * milliseconds until its next run. The function that comes back asks for a run at once.
 */
export function poll(signal, period, load) {
  let [isDue, wake] = [false, () => {}];
  const hurry = () => {
    isDue = true;
    wake();
  };
  document.addEventListener("visibilitychange", hurry, { signal });
  (async () => {
    for (let isFirst = true; !signal.aborted; isFirst = false) {
      isDue = false;
      const delay = isFirst || !document.hidden ? await load() : period;
      if (!isDue) await new Promise((resolve) => setTimeout((wake = resolve), delay ?? period));
    }
  })();
  return hurry;
}

/** Calls `show` only with a value that differs from the last, so that a poll disturbs neither focus nor selection. */
export function onChange(show) {
  let last;
  return (...values) => {
    if (last !== (last = JSON.stringify(values))) show(...values);
  };
}
