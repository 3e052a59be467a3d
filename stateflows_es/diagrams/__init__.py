"""Diagrams of state machines."""
