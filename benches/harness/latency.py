"""Times each record from produce to handler at a steady rate, and then Inquest's CPU at idle.

Inquest runs all its roles, and its clock stops when the handler has read the call. The plain consumer's
stops when `poll` returns the record. They take turns on one broker, so that neither slows the other.
"""

import argparse
import json
import random
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import inquest, orders
from .broker import Broker, local_broker
from .checks import exit_on_failure, require, wait_for
from .handler import local_handler
from .processes import Process, running, scratch

PARTITIONS = 6
KEYS = 1_000_000
WARM_UP_SECONDS = 10
TIMED_SECONDS = 30
SETTLE_SECONDS = 5
IDLE_SECONDS = 30


@dataclass
class Traffic:
    broker: Broker
    rate: int
    scale: float

    def new_topic(self) -> str:
        topic = inquest.unique_name()
        self.broker.create(topic, PARTITIONS)
        return topic

    def send(self, topic: str, process: Process, delays_us: Callable[[], list[int]]) -> list[int]:
        """The delays of the records sent once the contender has joined its group and warmed up."""
        producer = self.broker.producer({"linger.ms": 0, "socket.nagle.disable": True})
        dice = random.Random(1)
        sent = 0
        for seconds in (WARM_UP_SECONDS * self.scale, TIMED_SECONDS * self.scale):
            count = int(seconds * self.rate)
            values = orders.values(dice, count)
            start = time.monotonic()
            for number, value in enumerate(values):
                time.sleep(max(0, start + number / self.rate - time.monotonic()))
                key = dice.randrange(KEYS)
                stamped = b'{"sent_us":%d,%b' % (time.time_ns() // 1000, value[1:])
                producer.produce(topic, stamped, b"customer-%d" % key, key % PARTITIONS)
                producer.poll(0)
            require(time.monotonic() - start < seconds * 1.05, f"could not produce {self.rate} records a second")
            require(producer.flush(30) == 0, "the broker did not take every record")
            sent += count
            process.await_progress(lambda: len(delays_us()), sent)
        delays = delays_us()
        require(len(delays) == sent, f"{len(delays)} deliveries of {sent} records")
        return delays[-count:]


def time_plain_consumer(traffic: Traffic) -> list[int]:
    topic = traffic.new_topic()
    program = Path(__file__).with_name("plain_consumer.py")
    with scratch() as folder:
        file = folder / "delays"
        command = [sys.executable, str(program), traffic.broker.address, topic, str(file)]
        with running("the plain consumer", command) as process:
            wait_for("the plain consumer", file.exists)
            return traffic.send(topic, process, lambda: [int(line) for line in file.read_text().split()])


def time_inquest(traffic: Traffic, ordering: str) -> tuple[list[int], float]:
    """The delays, and the share of one core that it uses when the traffic has stopped."""
    topic = traffic.new_topic()
    with local_handler() as handler:
        topology = inquest.Topology(traffic.broker, topic, topic, ordering, inquest.sidecar(handler.url("record")))
        with topology.run() as process:
            delays = traffic.send(topic, process, handler.delays_us)
            time.sleep(SETTLE_SECONDS)
            start, cpu = time.monotonic(), process.cpu_seconds()
            time.sleep(IDLE_SECONDS * traffic.scale)
            return delays, (process.cpu_seconds() - cpu) / (time.monotonic() - start)


def percentiles(delays_us: list[int]) -> dict[str, float]:
    cuts = statistics.quantiles(delays_us, n=100)
    return {"median_ms": cuts[49] / 1000, "p99_ms": cuts[98] / 1000}


@exit_on_failure()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=inquest.WHICH_BINARY)
    parser.add_argument("--rate", type=int, default=1000, help="records a second")
    parser.add_argument("--ordering", choices=["none", "check", "hold"], default="check")
    parser.add_argument("--repeat", type=int, default=1, help="rounds; their delays are pooled")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the length of each phase")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    inquest.binary()

    plain: list[int] = []
    ours: list[int] = []
    idle: list[float] = []
    with local_broker() as broker:
        traffic = Traffic(broker, options.rate, options.scale)
        time_plain_consumer(traffic)  # or the first contender would pay for the broker's JIT warm-up
        for _ in range(options.repeat):
            plain += time_plain_consumer(traffic)
            delays, share = time_inquest(traffic, options.ordering)
            ours += delays
            idle.append(share)

    results = {"plain-consumer": percentiles(plain), "inquest": percentiles(ours)}
    results["inquest"]["idle_core_share"] = statistics.median(idle)
    print(f"{'contender':<16}{'median ms':>11}{'99th ms':>10}")
    for who, it in results.items():
        print(f"{who:<16}{it['median_ms']:>11.2f}{it['p99_ms']:>10.2f}")
    print(f"\nInquest at idle, all roles: {statistics.median(idle):.2%} of one core")
    if options.json:
        options.json.write_text(json.dumps(results))
