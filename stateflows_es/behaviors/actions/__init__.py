"""Actions: one function, addressed like any behavior."""
