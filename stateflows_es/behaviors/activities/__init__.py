"""UML activities: graphs of nodes, and of flows that carry tokens."""
