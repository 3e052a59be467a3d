"""Writes a replay as a new deployment: first the history, and then all else that is stored."""
