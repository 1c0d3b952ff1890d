"""A whole deployment: brokers, replicas, the application, its traffic and the person on call."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from confluent_kafka import KafkaException, TopicPartition

import registry
import topology
from cluster import Broker, Cluster
from desk import Desk
from handler import Handler
from host import Host
from modes import NAME, OUTPUT, PARTITIONS, SOURCE
from oncall import OnCall
from queries import Queries
from replica import Replica
from traffic import Traffic
from waiting import Stalled, until
from web import Server

ALONE = {"a": ["consumer", "controller", "redrive"]}
FLEET = {
    "a": ["consumer", "controller"],
    "b": ["consumer", "redrive"],
    "c": ["consumer"],
    "d": ["controller", "redrive"],
}


class Stage:
    def __init__(self, host: Host, traffic: Traffic, brokers: int, replicas: dict[str, list[str]]) -> None:
        self.host, self.traffic, self.mode = host, traffic, traffic.mode
        self.cluster = Cluster(host, brokers)
        self.replicas = [Replica(host, name, roles) for name, roles in replicas.items()]
        self.application = Handler(host.folder / "handler.log")
        self.handler = Server(host.port(), self.application.answer)
        self.registry = Server(host.port(), registry.answer)
        self.desk = Desk(self.cluster)
        self.oncall = OnCall(self.desk, traffic, self.deploy)
        self.queries = Queries(host)
        self.offsets = [0] * PARTITIONS

    async def start(self, on: Broker | None = None, **settings: Any) -> None:
        """The brokers must be up. With `on`, only that one has the source and the output."""
        roomy = {"max.message.bytes": str(4 << 20)}
        await self.cluster.create(SOURCE, PARTITIONS, roomy, on)
        if self.mode.is_gate:
            # The broker's stamp tells the checker when each record was forwarded.
            await self.cluster.create(OUTPUT, PARTITIONS, roomy | {"message.timestamp.type": "LogAppendTime"}, on)
        await self.cluster.whole()
        self.group = self.cluster.consumer(NAME)
        await self.handler.listen()
        await self.registry.listen()
        topology.write(self.host.folder, self.mode, self.cluster.proxies, self.handler.url, self.registry.url, settings)
        await asyncio.gather(*(it.start() for it in self.replicas))

        async def is_working() -> bool:
            for replica in self.replicas:
                replica.check_alive()
            logs = "".join((self.host.folder / it.log).read_text() for it in self.replicas)
            return "took over" in logs and "now active" in logs

        await until("Inquest to take up its work", is_working)
        self.host.note("started")

    @asynccontextmanager
    async def live(self, *more: Coroutine[None, None, None]) -> AsyncIterator[None]:
        """Traffic flows and cases are worked on. Leaving waits until all of that is done."""
        async with asyncio.TaskGroup() as tasks:
            chores = [self.desk.follow(), self.oncall.work(), self.oncall.tidy(), *(it.watch() for it in self.replicas)]
            endless = [tasks.create_task(it) for it in (*chores, *more)]
            flowing = tasks.create_task(self.traffic.flow(self.cluster.producer()))
            yield
            await flowing
            self.host.note("settling")
            await self.settle()
            for task in endless:
                task.cancel()

    async def deploy(self, release: int) -> None:
        self.host.note(f"release {release}")
        self.application.release = release
        if self.mode.is_gate:
            topology.write_schema(self.host.folder, release)
            for replica in self.replicas:
                await replica.restart()

    async def committed(self) -> int:
        """How many records the group is known to have committed."""
        partitions = [TopicPartition(SOURCE, it) for it in range(PARTITIONS)]
        with suppress(KafkaException):
            for it in await asyncio.to_thread(self.group.committed, partitions, 2):
                self.offsets[it.partition] = max(self.offsets[it.partition], it.offset)
        return sum(self.offsets)

    async def settle(self) -> None:
        """Waits for as long as there is progress."""

        async def commits_more() -> bool:
            return sum(self.offsets) < await self.committed()

        while (done := sum(self.offsets)) < self.traffic.records:
            await until(f"the group to commit more than {done} records", commits_more)
        # The controller catches up with the dead letters before it answers a command that selects cases.
        await self.desk.send("cases.note", select={"code": "NO_SUCH_CODE"}, note="is that all?")
        while left := len(self.oncall.unfinished()):
            try:
                await until(f"{left} cases to move", lambda: len(self.oncall.unfinished()) < left)
            except Stalled as stall:
                stuck = self.oncall.unfinished()
                raise Stalled(f"{stall}: {dict(Counter(it['state'] for it in stuck))}, like {stuck[0]['id']}") from None
