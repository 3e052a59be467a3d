"""Test an app in memory, on a virtual clock."""
