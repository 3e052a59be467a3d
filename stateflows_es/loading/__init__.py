"""Sending a file of events exactly once."""
