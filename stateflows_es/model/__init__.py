"""Plain values: events, keys, statuses, instance state and outcomes."""
