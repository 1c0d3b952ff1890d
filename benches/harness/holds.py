"""What `ordering: hold` costs.

keys: a gate with a million keys held, beside one that has read as many records and holds none. Each is
restarted to take its memory and its time to take over, and again to take its rate for other keys.

chain: 30,000 records of one key drain from behind a poison record, beside as many flowing live.

Rates are taken over the last two thirds of the records.
"""

import json
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

from . import inquest, orders
from .broker import Broker, Record, local_broker
from .checks import exit_on_failure, require, wait_for
from .formats import JSON
from .handler import local_handler
from .parts import parse_options

PARTITIONS = 6
HELD_KEYS = 1_000_000
OTHER_KEYS = 1_000_000
OTHER_RECORDS = 6_000_000
FOLLOWERS = 30_000
UNLIMITED_RATE = 10_000_000
SETTLE_SECONDS = 3


@dataclass
class Gate:
    resident_bytes: int
    peak_bytes: int
    first_commit_s: float
    all_partitions_s: float
    rate: float


def one_order_each(keys: int, *, poison: bool) -> Iterator[Record]:
    for key, value in enumerate(orders.values(random.Random(1), keys)):
        yield Record(JSON.poison(value) if poison else value, b"account-%d" % key, key % PARTITIONS)


def other_orders(count: int) -> Iterator[Record]:
    return orders.stream(count, poison_every=None, partitions=PARTITIONS, keys=OTHER_KEYS, seed=1)


def measure_gate(broker: Broker, keys: int, others: int, *, held: bool) -> Gate:
    name = inquest.unique_name()
    source, output = f"{name}.source", f"{name}.out"
    topology = inquest.Topology(broker, name, source, "hold", inquest.gate(output))
    broker.create(source, PARTITIONS)

    broker.produce(source, one_order_each(keys, poison=held))
    with topology.run("consumer") as process:
        process.await_progress(topology.committed, keys)
        process.drain()

    # One follower a partition: committing it takes that partition's holds, and the audit shows that they survived.
    broker.produce(source, one_order_each(PARTITIONS, poison=False))
    with topology.run("consumer") as process:
        commits = process.follow(lambda: topology.committed() - keys, PARTITIONS)
        seconds = [time.monotonic() - process.started for _ in commits]
        time.sleep(SETTLE_SECONDS)
        resident, peak = process.resident_bytes(), process.peak_bytes()
        process.drain()

    before = keys + PARTITIONS
    broker.produce(source, other_orders(others))
    with topology.run("consumer") as process:
        rate = process.watch(lambda: topology.committed() - before, others).rate
        dead = before if held else 0
        passed = before + others - dead
        wait_for(f"{dead} dead letters", lambda: broker.count(f"{name}.dlq") == dead, 20)
        wait_for(f"{passed} forwarded records", lambda: broker.count(output) == passed, 20)
    broker.delete(name)
    return Gate(resident, peak, seconds[0], seconds[-1], rate)


def many_keys(broker: Broker, scale: float) -> dict[str, float]:
    keys, others = int(HELD_KEYS * scale), int(OTHER_RECORDS * scale)
    free = measure_gate(broker, keys, others, held=False)
    held = measure_gate(broker, keys, others, held=True)
    return {
        "keys held": keys,
        "resident MiB, none held": free.resident_bytes / 2**20,
        "resident MiB, held": held.resident_bytes / 2**20,
        "resident bytes a held key": (held.resident_bytes - free.resident_bytes) / keys,
        "peak bytes a held key": (held.peak_bytes - free.peak_bytes) / keys,
        "seconds to first commit, none held": free.first_commit_s,
        "seconds to first commit, held": held.first_commit_s,
        "seconds to commit all partitions, held": held.all_partitions_s,
        "records/s, none held": free.rate,
        "records/s, held": held.rate,
        "share of the rate kept": held.rate / free.rate,
    }


def fill_one_key(broker: Broker, url: str, values: list[bytes]) -> inquest.Topology:
    name = inquest.unique_name()
    topology = inquest.Topology(broker, name, f"{name}.source", "hold", inquest.sidecar(url))
    broker.create(topology.source, 1)
    broker.produce(topology.source, (Record(value, b"account-0") for value in values))
    return topology


def live_rate(broker: Broker, values: list[bytes]) -> float:
    with local_handler() as handler:
        topology = fill_one_key(broker, handler.url("record"), values)
        with topology.run() as process:
            rate = process.watch(handler.accepted, len(values)).rate
    broker.delete(topology.name)
    return rate


def drain_rate(broker: Broker, followers: list[bytes]) -> tuple[float, float]:
    """The rate, and the seconds from the approval to the last delivery."""
    chain = [JSON.poison(followers[0]), *followers]
    with local_handler() as handler:
        topology = fill_one_key(broker, handler.url("record"), chain)
        with topology.run() as process:
            process.await_progress(lambda: len(topology.latest("case")), len(chain))
            require(handler.accepted() == 0, "a follower passed the poison record")
            handler.fix()
            plan = {"select": {"code": "UNKNOWN_CURRENCY"}, "fix": "aliases", "rate": {"records": UNLIMITED_RATE}}
            topology.require_applied(topology.send("redrive.plan", actor="planner", plan="fix", **plan))
            digest = topology.latest("plan")["fix"]["digest"]

            # Reading the approval's result would compete with the drain, so that comes afterwards.
            approval = topology.send("redrive.approve", actor="approver", plan="fix", digest=digest)
            approved = time.monotonic()
            try:
                rate = process.watch(handler.accepted, len(chain)).rate
                seconds = time.monotonic() - approved
            finally:
                topology.require_applied(approval)
            time.sleep(SETTLE_SECONDS)
            require(handler.accepted() == len(chain), f"{handler.accepted()} deliveries of {len(chain)} records")
    broker.delete(topology.name)
    return rate, seconds


def long_chain(broker: Broker, scale: float) -> dict[str, float]:
    followers = list(orders.values(random.Random(1), int(FOLLOWERS * scale)))
    live = live_rate(broker, followers)
    drain, seconds = drain_rate(broker, followers)
    return {
        "followers": len(followers),
        "records/s, live": live,
        "records/s, draining": drain,
        "share of the live rate": drain / live,
        "seconds from approval to last delivery": seconds,
    }


PARTS = {"keys": many_keys, "chain": long_chain}


@exit_on_failure()
def main() -> None:
    options = parse_options(__doc__, PARTS, "keys and records")
    inquest.binary()

    results = {}
    with local_broker() as broker:
        for part in options.parts:
            results[part] = PARTS[part](broker, options.scale)
            for label, value in results[part].items():
                print(f"{part:<7}{label:<40}{value:>12,.{0 if abs(value) >= 100 else 2}f}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results))
