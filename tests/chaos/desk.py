"""The control and case topics, as an operator's own tool would use them."""

import asyncio
from itertools import count
from typing import Any

import orjson
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from cluster import Cluster
from modes import NAME
from waiting import until

Json = dict[str, Any]


class Desk:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.producer = cluster, cluster.producer()
        self.ids = (f"c{it}" for it in count())
        self.unclosed: dict[str, Json] = {}
        self.plans: dict[str, Json] = {}
        self.results: dict[str, Json] = {}
        self.closures = 0
        self.drains_stopped = False

    async def follow(self) -> None:
        consumer = self.cluster.consumer("desk")
        consumer.assign([TopicPartition(f"{NAME}.cases", 0, OFFSET_BEGINNING)])
        while True:
            messages = consumer.consume(1000, 0)
            for message in messages:
                if not message.error() and (value := message.value()):
                    self.take((message.key() or b"").decode(), orjson.loads(value))
            self.producer.poll(0)
            await asyncio.sleep(0 if messages else 0.05)

    def take(self, key: str, value: Json) -> None:
        match key.split("/", 1):
            case ["case", name] if value["state"] == "closed":
                self.closures += self.unclosed.pop(name, None) is not None
            case ["case", name]:
                self.unclosed[name] = value
            case ["plan", name]:
                self.plans[name] = value
            case ["command", name]:
                self.results[name] = value
            case ["steering"]:
                self.drains_stopped = bool(value.get("drains_stopped"))

    async def send(self, kind: str, actor: str = "oncall", **fields: object) -> Json:
        """Returns the command's result."""
        name = next(self.ids)
        self.producer.produce(f"{NAME}.control", orjson.dumps({"id": name, "type": kind, "actor": actor} | fields))
        await until(f"an answer to the command {name}, a {kind}", lambda: name in self.results)
        return self.results.pop(name)
