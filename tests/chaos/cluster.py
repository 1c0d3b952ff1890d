"""Real Kafka brokers. Inquest reaches them through the proxies; the brokers and the harness go direct."""

import asyncio
import logging
import struct
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from host import REPOSITORY, Host, Process
from network import Network
from waiting import Trouble, until

SCRIPT = str(REPOSITORY / "scripts/kafka/broker")
# Several brokers share a few cores, and restart often.
JAVA = "-Xms128m -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1"
SETTINGS = {
    "listener.security.protocol.map": "DIRECT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "inter.broker.listener.name": "DIRECT",
    # Leadership moves, and moves back, within the length of a fault.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 5000,
    "replica.lag.time.max.ms": 8000,
    "leader.imbalance.check.interval.seconds": 5,
    # A starved broker must not give up.
    "initial.broker.registration.timeout.ms": 600_000,
    # The checker needs every record that was ever committed.
    "log.cleaner.min.compaction.lag.ms": 86_400_000,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
}
# The simplest request: its size, key, version, correlation id and empty client id.
API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 0, 0)
# Under faults, our own clients would complain all the time.
QUIET = logging.Logger("kafka", logging.CRITICAL + 1)


class Broker:
    process: Process

    def __init__(self, host: Host, node: int) -> None:
        self.host, self.node, self.name = host, node, f"broker-{node}"
        self.direct, self.proxied, self.proxy, self.controller = (host.port() for _ in range(4))
        self.voter = f"{node}@127.0.0.1:{self.controller}"

    def start(self, shared: dict[str, Any]) -> None:
        direct = f"DIRECT://127.0.0.1:{self.direct}"
        settings = shared | {
            "node.id": self.node,
            "listeners": f"{direct},PROXIED://127.0.0.1:{self.proxied},CONTROLLER://127.0.0.1:{self.controller}",
            "advertised.listeners": f"{direct},PROXIED://127.0.0.1:{self.proxy}",
        }
        command = [SCRIPT, str(self.host.folder / self.name), str(self.direct)]
        command += [f"{name}={value}" for name, value in settings.items()]
        self.process = self.host.start(command, f"{self.name}.log", KAFKA_JAVA_OPTIONS=JAVA)

    async def answers(self) -> bool:
        """It takes no request until the controller has let it back in."""
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.direct)
            with closing(writer):
                writer.write(API_VERSIONS)
                return bool(await asyncio.wait_for(reader.read(1), 2))
        except OSError:
            return False


class Cluster:
    def __init__(self, host: Host, size: int) -> None:
        self.brokers = [Broker(host, node + 1) for node in range(size)]
        self.network = Network()
        self.direct = ",".join(f"127.0.0.1:{it.direct}" for it in self.brokers)
        self.proxies = ",".join(f"127.0.0.1:{it.proxy}" for it in self.brokers)
        self.settings = SETTINGS | {
            "controller.quorum.voters": ",".join(it.voter for it in self.brokers),
            "default.replication.factor": size,
            "offsets.topic.replication.factor": size,
            "transaction.state.log.replication.factor": size,
            "min.insync.replicas": min(size, 2),
            "transaction.state.log.min.isr": min(size, 2),
        }
        self.admin = AdminClient(self.client())

    def client(self) -> dict[str, Any]:
        """Settings for clients that soon turn away from a frozen broker."""
        return {
            "bootstrap.servers": self.direct,
            "logger": QUIET,
            "socket.timeout.ms": 10_000,
            "reconnect.backoff.max.ms": 500,
            "topic.metadata.refresh.interval.ms": 2000,
        }

    def producer(self) -> Producer:
        # With several requests in flight, a change of leader can make librdkafka take a new epoch and write twice.
        exactly_once = {"enable.idempotence": True, "message.timeout.ms": 0, "max.in.flight": 1}
        return Producer(self.client() | exactly_once | {"compression.type": "lz4", "message.max.bytes": 4 << 20})

    def consumer(self, group: str) -> Consumer:
        """It never joins the group, but looks for its coordinator, which creates the offsets topic."""
        return Consumer(self.client() | {"group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 50})

    async def start(self) -> None:
        for broker in self.brokers:
            broker.start(self.settings)
            await self.network.proxy(broker.name, broker.proxy, broker.proxied)
        await self.whole()

    async def create(self, name: str, partitions: int, config: dict[str, str], on: Broker | None = None) -> None:
        """With `on`, that broker has the only replica."""
        topic = NewTopic(name, partitions, config=config)
        if on:
            alone = config | {"min.insync.replicas": "1"}
            topic = NewTopic(name, partitions, replica_assignment=[[on.node]] * partitions, config=alone)

        async def exists() -> bool:
            try:
                await asyncio.wrap_future(self.admin.create_topics([topic])[name])
            except KafkaException as error:
                return bool(error.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS)
            return True

        await until(f"the topic {name}", exists)

    async def survey(self) -> tuple[int, list[Any]]:
        """How many brokers are up, and every partition. Both are empty if nobody answers."""
        try:
            found = await asyncio.to_thread(self.admin.list_topics, timeout=2)
        except KafkaException:
            return 0, []
        return len(found.brokers), [it for topic in found.topics.values() for it in topic.partitions.values()]

    async def whole(self) -> None:
        """Waits until every replica is in sync, so that another broker can be spared."""

        async def is_whole() -> bool:
            for broker in self.brokers:
                if broker.process.poll() is not None:
                    raise Trouble(f"{broker.name} has exited: see {broker.name}.log")
            up, partitions = await self.survey()
            return up == len(self.brokers) and all(
                it.leader > 0 and len(it.isrs) == len(it.replicas) for it in partitions
            )

        await until("every broker to be in sync", is_whole)

    async def rejoined(self, broker: Broker) -> None:
        """The others may not have missed it yet, so it must answer for itself first."""
        await until(f"{broker.name} to answer", broker.answers)
        await self.whole()
