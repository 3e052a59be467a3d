"""State machines: definition, validation and execution."""
