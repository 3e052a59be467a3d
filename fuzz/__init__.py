"""Fuzzing of the package's own parsers. `python -m fuzz --help` tells how to run it."""
