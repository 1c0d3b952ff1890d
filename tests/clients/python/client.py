"""Writes and reads orders with Confluent's own serializers.

Each field is one that a careless decoder would change: an integer past 2^53, a long decimal, microseconds, raw bytes.
"""

import argparse
import base64
import json
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext, StringDeserializer, StringSerializer
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

CURRENCIES = {"ada": "EUR", "bob": "GBP", "cy": "EUR"}
ID = 9007199254740993
TOTAL = "12345678901234567890.1234"
PLACED_AT = "2027-01-02T14:31:05.123456Z"
SIGNATURE = b"\x00\xff\x10"
NOTE = 7
ADDRESS = {"city": "Zürich"}
PATIENCE = 60

ADDRESS_PROTO = """
name: "shop/address.proto" package: "shop" syntax: "proto3"
message_type { name: "Address" field { name: "city" number: 1 type: TYPE_STRING } }
"""
# `Order` comes second, so that its message index is not the one-byte shorthand.
ORDER_PROTO = """
name: "shop/order.proto" package: "shop" syntax: "proto3"
dependency: ["shop/address.proto", "google/protobuf/timestamp.proto"]
message_type { name: "Refund" field { name: "reason" number: 1 type: TYPE_STRING } }
message_type {
  name: "Order"
  field { name: "id" number: 1 type: TYPE_INT64 }
  field { name: "currency" number: 2 type: TYPE_STRING }
  field { name: "total" number: 3 type: TYPE_STRING }
  field { name: "placed_at" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "signature" number: 5 type: TYPE_BYTES }
  field { name: "note" number: 6 type: TYPE_INT64 }
  field { name: "address" number: 7 type: TYPE_MESSAGE type_name: ".shop.Address" }
}
"""

Serde = Callable[[Any, SerializationContext], Any]


@dataclass
class Format:
    order: Callable[[str], object]
    currency: Callable[[Any], str]
    writer: Callable[[dict[str, Any]], Serde]
    reader: Serde
    write_key: Serde
    read_key: Serde


def avro(registry: SchemaRegistryClient) -> Format:
    address = {"type": "record", "name": "shop.Address", "fields": [{"name": "city", "type": "string"}]}
    types = {
        "id": "long",
        "currency": "string",
        "total": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 4},
        "placed_at": {"type": "long", "logicalType": "timestamp-micros"},
        "signature": "bytes",
        "note": ["null", "string", "long"],
        "address": "shop.Address",
    }
    order = {"type": "record", "name": "shop.Order", "fields": [{"name": k, "type": v} for k, v in types.items()]}
    return Format(
        lambda currency: fields(currency, Decimal(TOTAL), datetime.fromisoformat(PLACED_AT), SIGNATURE),
        lambda order: order["currency"],
        lambda settings: AvroSerializer(
            registry, referring(registry, "AVRO", order, "shop.Address", address), conf=settings
        ),
        AvroDeserializer(registry),
        AvroSerializer(registry, '"string"'),
        AvroDeserializer(registry),
    )


def protobuf(registry: SchemaRegistryClient) -> Format:
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for file in ADDRESS_PROTO, ORDER_PROTO:
        pool.AddSerializedFile(text_format.Parse(file, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))
    return Format(
        lambda currency: order(**fields(currency, TOTAL, datetime.fromisoformat(PLACED_AT), SIGNATURE)),
        lambda order: order.currency,
        lambda settings: ProtobufSerializer(order, registry, settings),
        ProtobufDeserializer(order),
        StringSerializer(),
        StringDeserializer(),
    )


def json_schema(registry: SchemaRegistryClient) -> Format:
    def record(title: str, properties: dict[str, object]) -> dict[str, object]:
        draft = {"$schema": "http://json-schema.org/draft-07/schema#"}
        return {**draft, "title": title, "type": "object", "properties": properties, "required": list(properties)}

    address = record("Address", {"city": {"type": "string"}})
    order = record(
        "Order",
        {
            "id": {"type": "integer"},
            "currency": {"type": "string"},
            "total": {"type": "string"},
            "placed_at": {"type": "string", "format": "date-time"},
            "signature": {"type": "string", "contentEncoding": "base64"},
            "note": {"type": ["null", "string", "integer"]},
            "address": {"$ref": "address.json"},
        },
    )
    return Format(
        lambda currency: fields(currency, TOTAL, PLACED_AT, base64.b64encode(SIGNATURE).decode()),
        lambda order: order["currency"],
        lambda settings: JSONSerializer(
            referring(registry, "JSON", order, "address.json", address), registry, conf=settings
        ),
        JSONDeserializer(None, schema_registry_client=registry),
        StringSerializer(),
        StringDeserializer(),
    )


def fields(currency: str, total: object, placed_at: object, signature: object) -> dict[str, object]:
    return {
        "id": ID,
        "currency": currency,
        "total": total,
        "placed_at": placed_at,
        "signature": signature,
        "note": NOTE,
        "address": ADDRESS,
    }


def referring(registry: SchemaRegistryClient, kind: str, schema: object, name: str, referent: object) -> Schema:
    """Registers `referent` under `name`. Only the Protobuf serializer does that by itself."""
    part = Schema(json.dumps(referent), kind)
    registry.register_schema(name, part)
    return Schema(json.dumps(schema), kind, [SchemaReference(name, name, registry.lookup_schema(name, part).version)])


def id_in_header(payload: bytes, context: Any, schema_id: Any) -> bytes:
    """The stock `header_schema_id_serializer` needs a GUID, which Apicurio does not give."""
    context.headers.append(("__value_schema_id", schema_id.id_to_bytes()))
    return payload


def produce(form: Format, brokers: str, topic: str) -> None:
    failures: list[KafkaError | None] = []
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
    for key, currency in CURRENCIES.items():
        headers: list[tuple[str, str | bytes | None]] = []
        write = form.writer({"schema.id.serializer": id_in_header} if key == "cy" else {})
        producer.produce(
            topic,
            key=form.write_key(key, SerializationContext(topic, MessageField.KEY, headers)),
            value=write(form.order(currency), SerializationContext(topic, MessageField.VALUE, headers)),
            headers=headers,
            partition=0,
            on_delivery=lambda error, _: failures.append(error),
        )
    if producer.flush(PATIENCE) or any(failures):
        sys.exit(f"could not write to {topic}: {failures}")


def consume(form: Format, brokers: str, topic: str, count: int) -> None:
    settings = {"group.id": "unused", "enable.auto.commit": False, "isolation.level": "read_committed"}
    with closing(Consumer({"bootstrap.servers": brokers, **settings})) as consumer:
        deadline = time.monotonic() + PATIENCE
        while not (partitions := consumer.list_topics(topic, PATIENCE).topics[topic].partitions):
            if time.monotonic() > deadline:
                sys.exit(f"{topic} does not exist")
            time.sleep(0.1)
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
        for done in range(count):
            message = consumer.poll(PATIENCE)
            if message is None or message.error():
                sys.exit(f"read {done} of {count} records: {message.error() if message else 'no more came'}")
            key = form.read_key(message.key(), SerializationContext(topic, MessageField.KEY, message.headers()))
            order = form.reader(message.value(), SerializationContext(topic, MessageField.VALUE, message.headers()))
            currency = form.currency(order)
            if order != form.order(currency):
                sys.exit(f"the order of {key} has changed: {order!r}")
            print(key, currency, flush=True)


FORMATS = {"avro": avro, "protobuf": protobuf, "json": json_schema}


def main() -> None:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("format", choices=FORMATS)
    for name in "brokers", "registry_url", "topic":
        shared.add_argument(name)
    parser = argparse.ArgumentParser(description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("produce", parents=[shared], help="write three orders to partition 0")
    verbs.add_parser("consume", parents=[shared], help="check and print orders").add_argument("count", type=int)
    options = parser.parse_args()

    form = FORMATS[options.format](SchemaRegistryClient({"url": options.registry_url}))
    if options.verb == "produce":
        produce(form, options.brokers, options.topic)
    else:
        consume(form, options.brokers, options.topic, options.count)


if __name__ == "__main__":
    main()
