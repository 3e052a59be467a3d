"""Definitions, and the pipeline that turns an event into an outcome. No I/O."""
