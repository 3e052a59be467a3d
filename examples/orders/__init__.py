"""A shop: orders, stock, payments and mail, with tests that need no broker."""
