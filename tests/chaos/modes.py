"""The deployments that can be put to the test."""

from typing import Literal, NamedTuple

NAME = "chaos"
SOURCE = "orders"
OUTPUT = "orders.valid"
PARTITIONS = 6
# In every key, value, header and error text, so that a leak is easy to find.
MARKER = "Zq7secret"


class Mode(NamedTuple):
    delivery: Literal["gate", "record", "batch"]
    ordering: Literal["hold", "check", "none"]
    verify: Literal["manual", "handler"] = "manual"
    registry: bool = False

    @property
    def is_gate(self) -> bool:
        return self.delivery == "gate"


MODES = {
    "gate-hold": Mode("gate", "hold"),
    "gate-check": Mode("gate", "check", verify="handler"),
    "record-hold": Mode("record", "hold"),
    "record-check": Mode("record", "check"),
    "batch-hold": Mode("batch", "hold", verify="handler"),
    "batch-check": Mode("batch", "check"),
    "batch-none": Mode("batch", "none"),
    "registry-hold": Mode("batch", "hold", registry=True),
}


def number(case_id: str) -> int:
    """Records are numbered as they are sent, to each partition in turn."""
    _, partition, offset = case_id.split("/")
    return int(offset) * PARTITIONS + int(partition)


def position(number: int) -> str:
    return f"{SOURCE}/{number % PARTITIONS}/{number // PARTITIONS}"
