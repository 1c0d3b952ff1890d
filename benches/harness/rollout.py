"""Replaces three replicas under load, gently and then with kill -9, and times the longest that any record waited.

Inquest's settings are its defaults, and so are those of Kafka that bear on this.
"""

import contextlib
import json
import random
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from . import inquest, orders
from .broker import Broker, local_broker
from .checks import exit_on_failure, require, wait_for
from .handler import local_handler
from .parts import parse_options
from .processes import Process

PARTITIONS = 6
REPLICAS = 3
RATE = 2000
SETTLE_SECONDS = 5
KAFKAS_DEFAULTS = [
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=10000",
    "group.initial.rebalance.delay.ms=3000",
]


@contextlib.contextmanager
def traffic(broker: Broker, topic: str) -> Iterator[Callable[[], int]]:
    """Yields a way to ask how many records have been sent. Each says when that was."""
    producer, done, sent = broker.producer({"linger.ms": 5}), threading.Event(), 0
    values = list(orders.values(random.Random(1), RATE // 100))

    def send() -> None:
        nonlocal sent
        while not done.wait(0.01):
            for value in values:
                stamped = b'{"sent_us":%d,%b' % (time.time_ns() // 1000, value[1:])
                producer.produce(topic, stamped, b"customer-%d" % sent, sent % PARTITIONS)
                sent += 1
            producer.poll(0)

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield lambda: sent
    finally:
        done.set()
        thread.join()
        require(producer.flush(30) == 0, "the broker did not take every record")


def start(stack: contextlib.ExitStack, topology: inquest.Topology) -> list[Process]:
    topology.broker.create(topology.source, PARTITIONS)
    replicas = [stack.enter_context(topology.run()) for _ in range(REPLICAS)]
    time.sleep(2 * SETTLE_SECONDS)
    return replicas


def rolling(broker: Broker, scale: float) -> dict[str, float]:
    """Each replica's successor starts before it stops, as in a Deployment."""
    name = inquest.unique_name()
    with local_handler() as handler, contextlib.ExitStack() as stack:
        topology = inquest.Topology(broker, name, name, "hold", inquest.sidecar(handler.url("record")))
        replicas = start(stack, topology)
        with traffic(broker, name) as sent:
            for _ in range(round(REPLICAS * scale)):
                time.sleep(SETTLE_SECONDS)
                replicas.append(stack.enter_context(topology.run()))
                time.sleep(SETTLE_SECONDS)
                replicas.pop(0).drain()
            time.sleep(SETTLE_SECONDS)
        wait_for("every record", lambda: topology.committed() >= sent())
        return {
            "records": sent(),
            "repeated calls": len(handler.delays_us()) - sent(),
            "cases": broker.count(f"{name}.dlq"),
            "longest wait, s": max(handler.delays_us()) / 1e6,
        }


def killed(broker: Broker, scale: float) -> dict[str, float]:
    """A gate, since under load it nearly always has a transaction open."""
    name = inquest.unique_name()

    def has_passed(offset: int) -> bool:
        return min(broker.offsets(name, name)) > offset

    with contextlib.ExitStack() as stack:
        topology = inquest.Topology(broker, name, name, "hold", {"output": {"topic": f"{name}.valid"}})
        replicas, waits = start(stack, topology), []
        with traffic(broker, name) as sent:
            for _ in range(round(REPLICAS * scale)):
                time.sleep(SETTLE_SECONDS)
                replicas.pop(0).kill()
                began, beyond = time.monotonic(), sent() // PARTITIONS + RATE // PARTITIONS
                replicas.append(stack.enter_context(topology.run()))
                wait_for("every partition", partial(has_passed, beyond))
                waits.append(time.monotonic() - began)
        wait_for("every record", lambda: topology.committed() >= sent())
        wait_for("each record once", lambda: broker.count(f"{name}.valid") == sent())
        return {"records": sent(), "shortest stall, s": min(waits), "longest stall, s": max(waits)}


PARTS = {"rolling": rolling, "killed": killed}


@exit_on_failure()
def main() -> None:
    options = parse_options(__doc__, PARTS, "restarts")
    inquest.binary()
    with local_broker(*KAFKAS_DEFAULTS) as broker:
        results = {part: PARTS[part](broker, options.scale) for part in options.parts}
    for part, figures in results.items():
        print(f"{part}: " + "; ".join(f"{name} {value:,.6g}" for name, value in figures.items()))
    if options.json:
        options.json.write_text(json.dumps(results))
