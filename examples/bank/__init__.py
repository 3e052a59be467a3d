"""A bank: transfers between accounts as joined transactions."""
