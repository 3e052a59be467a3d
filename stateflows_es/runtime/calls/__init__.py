"""Awaited calls and joined transactions."""
