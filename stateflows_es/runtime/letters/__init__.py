"""The dead letters that are still open, and what an operator may do with them."""
