"""What goes into Kafka records: CloudEvents, JSON and Avro."""
