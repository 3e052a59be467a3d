"""Probes, Prometheus metrics and logs of the three services."""
