"""Avro schemas of everything stored."""
