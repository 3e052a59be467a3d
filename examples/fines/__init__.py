"""Traffic fines: the example that `stateflows demo` runs."""
