"""Times `inquest scan` on Spring Kafka's dead letters, beside kcat printing the same topic once."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from . import inquest, orders, spring, yardsticks
from .broker import Broker, Record, local_broker
from .checks import exit_on_failure, require
from .processes import scratch, timed

LETTERS = 200_000
PARTITIONS = 6
ROUNDS = 3
SOURCE, DEAD_LETTERS = "orders", "orders-dlt"


def fill(broker: Broker, total: int) -> None:
    records = list(orders.stream(total, poison_every=None, partitions=PARTITIONS, keys=total, seed=1))
    for timestamp, record in enumerate(records, int(time.time() * 1000) - total):
        record.timestamp = timestamp
    for topic, content in (SOURCE, records), (DEAD_LETTERS, dead_letters(records)):
        broker.create(topic, PARTITIONS)
        broker.produce(topic, content)


def dead_letters(records: list[Record]) -> Iterator[Record]:
    offsets = [itertools.count() for _ in range(PARTITIONS)]
    for record, cause in zip(records, itertools.cycle(spring.CAUSES)):
        yield spring.dead_letter(record, SOURCE, next(offsets[record.partition]), cause)


def scan(broker: Broker, total: int) -> None:
    command = [inquest.binary(), "scan", DEAD_LETTERS, "--brokers", broker.address, "--json"]
    with scratch() as cache:  # no round may profit from an earlier one
        environment = {**os.environ, "XDG_CACHE_HOME": str(cache)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"the scan failed: {done.stderr}")
    seen = json.loads(done.stdout)["records"]
    require(seen == total, f"the scan saw {seen} records, not {total}")


@exit_on_failure()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=inquest.WHICH_BINARY)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of dead letters")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    total = int(LETTERS * options.scale)
    inquest.binary()
    yardsticks.require_kcat()

    with local_broker() as broker:
        fill(broker, total)
        rounds = [
            (timed(lambda: yardsticks.kcat(broker.address, DEAD_LETTERS)), timed(lambda: scan(broker, total)))
            for _ in range(ROUNDS)
        ]
    read_s, scan_s = map(statistics.median, zip(*rounds, strict=True))
    print(f"{total:,} dead letters: kcat {read_s:.2f} s, inquest scan {scan_s:.2f} s, ratio {scan_s / read_s:.2f}")
    if options.json:
        options.json.write_text(json.dumps({"kcat_s": read_s, "scan_s": scan_s, "ratio": scan_s / read_s}))
