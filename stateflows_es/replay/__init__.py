"""Reading what the workers stored, without disturbing them."""
