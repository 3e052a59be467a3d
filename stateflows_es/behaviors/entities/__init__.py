"""Entities: typed fields, changed by mutations and read through projections."""
