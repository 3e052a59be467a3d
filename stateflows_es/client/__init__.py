"""Sending events and awaiting their results."""
