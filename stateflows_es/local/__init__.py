"""Real Apache Kafka and PostgreSQL on this machine, for development and tests."""
