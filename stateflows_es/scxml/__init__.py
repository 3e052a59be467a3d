"""State machines from SCXML documents."""
