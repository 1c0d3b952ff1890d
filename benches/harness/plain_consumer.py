"""The yardstick for latency: a consumer with default settings that notes when `poll` returns each record.

`plain_consumer.py BROKERS TOPIC FILE` writes each record's delay to FILE, in microseconds, one a line.
"""

import sys
import time
from pathlib import Path

from confluent_kafka import Consumer


def main(brokers: str, topic: str, file: str) -> None:
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": topic, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    with Path(file).open("a", buffering=1) as delays:
        while True:
            message = consumer.poll(1)
            now_us = time.time_ns() // 1000
            if message is not None and not message.error() and (value := message.value()):
                sent_us = int(value[len(b'{"sent_us":') : value.index(b",")])
                delays.write(f"{now_us - sent_us}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
