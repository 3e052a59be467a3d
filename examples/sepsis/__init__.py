"""Screens a stream of hospital events for lab values that are out of range."""
