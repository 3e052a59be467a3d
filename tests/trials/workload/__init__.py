"""An app that uses every feature that has a guarantee, and the traffic for it."""
