"""The `stateflows` command."""
