"""Event-sourced UML state machines on Kafka, exactly once."""
