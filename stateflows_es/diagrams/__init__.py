"""Diagrams of state machines and activities."""
