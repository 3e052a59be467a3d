"""The web console: its JSON routes, and the static files that call them."""
