"""Partitions at work. Kafka, the clock and the disk are known only as ports."""
