"""Notifications on one partition: those that its instances publish, and those that they subscribe to."""
