"""Reading a topic to its true end."""

import time
from collections.abc import Iterator
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from waiting import PATIENCE, Stalled


def read(client: dict[str, Any], topic: str) -> Iterator[Message]:
    """Every committed record. An open transaction hides those behind it, so it is waited out."""
    client = client | {"group.id": "checker", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
    ends = high_watermarks(client, topic)
    consumer = Consumer(
        client | {"isolation.level": "read_committed", "enable.partition.eof": True, "fetch.queue.backoff.ms": 10}
    )
    consumer.assign([TopicPartition(topic, it, OFFSET_BEGINNING) for it in ends])
    deadline = time.monotonic() + PATIENCE
    while ends:
        for message in consumer.consume(10_000, 0.05):
            if not (error := message.error()):
                yield message
            elif error.code() == KafkaError._PARTITION_EOF:
                partition = message.partition() or 0
                if (message.offset() or 0) >= ends.get(partition, 0):
                    ends.pop(partition, None)
            else:
                continue
            deadline = time.monotonic() + PATIENCE
        if time.monotonic() > deadline:
            raise Stalled(f"cannot read partitions {list(ends)} of {topic} to their ends: a transaction hangs")
    consumer.close()


def high_watermarks(client: dict[str, Any], topic: str) -> dict[int, int]:
    consumer = Consumer(client | {"isolation.level": "read_uncommitted"})
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        try:
            partitions = consumer.list_topics(topic, 5).topics[topic].partitions
            ends = {it: consumer.get_watermark_offsets(TopicPartition(topic, it), 5)[1] for it in partitions}
        except KafkaException:
            # Leaders are still moving back to a broker that has returned.
            continue
        if ends:
            consumer.close()
            return ends
    raise Stalled(f"cannot find the ends of {topic}")
