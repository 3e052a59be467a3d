"""Registers a schema that refers to another, and prints in hex what Confluent's serializer makes of each amount."""

import json
import sys
from decimal import Decimal

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

AMOUNT = {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 4}
SHOP = {"type": "record", "name": "acme.Shop", "fields": [{"name": "city", "type": "string"}]}
FIELDS = [{"name": "shop", "type": "acme.Shop"}, {"name": "amount", "type": AMOUNT}]

client = SchemaRegistryClient({"url": sys.argv[1]})
client.register_schema("shop", Schema(json.dumps(SHOP)))
payment = json.dumps({"type": "record", "name": "acme.Payment", "fields": FIELDS})
serializer = AvroSerializer(
    client,
    Schema(payment, references=[SchemaReference("acme.Shop", "shop", 1)]),
    conf={"subject.name.strategy.type": "TOPIC"},
)
for amount in sys.argv[2:]:
    datum = {"shop": {"city": "Zürich"}, "amount": Decimal(amount)}
    print(serializer(datum, SerializationContext("till.events", MessageField.VALUE)).hex())
