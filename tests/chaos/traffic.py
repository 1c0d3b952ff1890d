"""Live keyed traffic with poison in it. The seed fixes every record but for its timestamp."""

import asyncio
import time
from enum import Enum, auto
from random import Random

from confluent_kafka import Producer

from modes import MARKER, PARTITIONS, SOURCE, Mode
from waiting import until

MARK = MARKER.encode()
NEVER = 1_000_000
# By the second, so that a run of millions has no more cases at a time than a short one.
POISON_A_SECOND = 20
HOT_A_SECOND = 15
# A key has about five records in this many seconds, so that its replays race with its live records.
KEY_LIFE = 12
ODD_HEADERS: list[tuple[str, str | bytes | None]] = [
    ("twice", MARK),
    ("null", None),
    ("Authorization", b"Bearer " + MARK),
    ("empty", b""),
    ("twice", b"\xff\x00" + MARK),
    ("inquest.key", MARK),
]


class Fate(Enum):
    """What the person on call will do about a piece of poison."""

    REPLAY = auto()
    CLOSE = auto()
    # It is planned, and the handler would take it, but nobody approves.
    NEGLECT = auto()


class Traffic:
    def __init__(self, mode: Mode, seed: int, records: int, seconds: float) -> None:
        self.mode, self.random, self.records = mode, Random(f"traffic {seed}"), records
        self.rate = records / seconds
        # A gate takes a release only by a restart of every replica, so it gets fewer.
        self.waves = max(3, int(seconds / (30 if mode.is_gate else 4)))
        self.poison_share = min(0.04, POISON_A_SECOND / self.rate)
        self.hot_share = min(0.04, HOT_A_SECOND / self.rate)
        self.fates: dict[int, Fate] = {}
        self.sent = 0
        self.is_over = False

    def wave(self, number: int) -> int:
        """The release that this record needs, if it is poison that can be cured."""
        return 1 + number * self.waves // self.records

    async def flow(self, producer: Producer) -> None:
        start = time.monotonic()
        while self.sent < self.records:
            await until("Kafka to take the traffic", lambda: producer.poll(0) >= 0 and len(producer) < 90_000)
            due = min(self.records, self.sent + 1000, int((time.monotonic() - start) * self.rate))
            for number in range(self.sent, due):
                key, value, headers = self.record(number)
                producer.produce(SOURCE, value, key, number % PARTITIONS, headers=headers)
            is_behind, self.sent = due - self.sent == 1000, due
            await asyncio.sleep(0 if is_behind else 0.02)
        await until("Kafka to take the last of the traffic", lambda: producer.flush(0) == 0)
        self.is_over = True

    def record(self, number: int) -> tuple[bytes | None, bytes | None, list[tuple[str, str | bytes | None]]]:
        roll = self.random.random
        is_hot = roll() < self.hot_share
        owner = 0 if is_hot else 1 + int(number + roll() * self.rate * KEY_LIFE) // (5 * PARTITIONS)
        key: bytes | None = b"%b-%d-%d" % (MARK, number % PARTITIONS, owner)
        value: bytes | None = b'{"memo":"%b-%d","cents":%d}' % (MARK, number, number % 9973)
        headers: list[tuple[str, str | bytes | None]] = [("number", b"%d" % number)]
        is_poison = roll() < self.poison_share
        if roll() < (0.3 if is_poison else self.poison_share):
            headers += ODD_HEADERS
            key = self.random.choice([key, key, None, b"", b"\xff\x00%b" % MARK])
            value = self.random.choice([value, None])
            is_hot = True
        if is_poison:
            value = self.poison(number, is_hot)
        if self.mode.registry and value:
            # A new id each second, or the schema would be cached before any outage.
            value = b"\0" + (1 + int(number / self.rate)).to_bytes(4) + value
        return key, value, headers

    def poison(self, number: int, is_hot: bool) -> bytes:
        # Neglect would hold a busy key for the rest of the run.
        [fate] = self.random.choices(list(Fate), [16, 3, 0 if is_hot else 1])
        self.fates[number] = fate
        needs = NEVER if fate is Fate.CLOSE else self.wave(number)
        verdict = b"retry" if self.random.random() < 0.1 else b"reject"
        # Now and then, too large for one dead letter.
        padding = self.random.randbytes(600_000).hex().encode() if len(self.fates) % 500 == 100 else b""
        value = b'{"memo":"%b%b","needs":%d,"else":"%b"}' % (MARK, padding, needs, verdict)
        return self.random.choice([value, value, value[:-1], b"\xff" + MARK, b""]) if fate is Fate.CLOSE else value
