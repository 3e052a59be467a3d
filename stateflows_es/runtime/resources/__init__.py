"""Limits on the turns that a worker runs at once, and the waits for them."""
