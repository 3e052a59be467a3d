"""Finds the event that ends a worker's process, so that it is dead-lettered instead of ending the next one too."""
