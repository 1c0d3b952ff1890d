"""What a run left behind. Records go by their numbers, and times are in milliseconds since 1970."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from modes import Mode

Json = dict[str, Any]
Headers = tuple[tuple[str, bytes | None], ...]


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers
    timestamp: int

    def redacted(self) -> "Record":
        return self._replace(headers=tuple(it for it in self.headers if it[0].lower() != "authorization"))

    @property
    def is_poison(self) -> bool:
        return self.value is not None and (b'"needs"' in self.value or not self.value.endswith(b"}"))


class Delivery(NamedTuple):
    """A record in a call to the handler, or on a gate's output."""

    number: int
    at: int
    accepted: bool
    # It is the source's record, and has its idempotency key.
    intact: bool
    plan: str | None = None
    caller: str | None = None


class Letter(NamedTuple):
    """A dead letter, with its chunks joined."""

    number: int
    at: int
    original: Record
    envelope: Json
    erased: bool


class Case(NamedTuple):
    """One version of a case."""

    number: int
    at: int
    state: str
    code: str | None
    outcome: str | None
    actor: str
    erased: bool


class Command(NamedTuple):
    at: int
    body: Json
    numbers: frozenset[int]


@dataclass(frozen=True)
class Evidence:
    mode: Mode
    source: list[Record]
    # The group's offset on each partition.
    committed: list[int]
    # In the order of their arrival.
    deliveries: list[Delivery]
    letters: list[Letter]
    # Every version, oldest first.
    cases: list[Case]
    commands: list[Command]
    # By plan.
    digests: dict[str, str]
    # What anyone may read: logs, metrics and the case topic.
    public: dict[str, bytes]
    # Each case's state according to the command line.
    listed: dict[int, str]

    @cached_property
    def letter_of(self) -> dict[int, Letter]:
        return {it.number: it for it in self.letters}

    @cached_property
    def case_of(self) -> dict[int, Case]:
        return {it.number: it for it in self.cases}

    @cached_property
    def accepted(self) -> dict[int, Delivery]:
        """Each record's first acceptance, in order. The handler would know a repeat by its idempotency key."""
        first: dict[int, Delivery] = {}
        for it in self.deliveries:
            if it.accepted:
                first.setdefault(it.number, it)
        return first

    def asked(self, kind: str) -> dict[int, list[Command]]:
        """The commands of this type that name each record, oldest first."""
        naming = defaultdict(list)
        for it in self.commands:
            for number in it.numbers if it.body["type"] == kind else ():
                naming[number].append(it)
        return naming

    def is_stray(self, delivery: Delivery) -> bool:
        """A live call whose outcome was never committed, as when a frozen owner wakes. Kafka cannot fence a call."""
        letter = self.letter_of.get(delivery.number)
        if letter is None or delivery.plan or self.mode.is_gate:
            return False
        return delivery.at <= letter.at or delivery.caller != letter.envelope["runtime"]["handler_version"]
