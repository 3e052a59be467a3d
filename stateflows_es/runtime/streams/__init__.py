"""The streams of activities: what they have admitted, their work between checkpoints, and the checkpoints."""
