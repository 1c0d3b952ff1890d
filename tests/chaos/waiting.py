"""Waiting on conditions."""

import asyncio
import time
from collections.abc import Awaitable, Callable

# Far beyond any timeout in play, so that a loaded machine is never taken for a stall.
PATIENCE = 180


class Trouble(Exception):
    """The run cannot go on."""


class Stalled(Trouble):
    pass


def first(error: BaseException) -> BaseException:
    """Each task group wraps its failures once more."""
    return first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def until(what: str, condition: Callable[[], bool | Awaitable[bool]], patience: float = PATIENCE) -> None:
    deadline = time.monotonic() + patience
    while not (met if isinstance(met := condition(), bool) else await met):
        if time.monotonic() > deadline:
            raise Stalled(f"waited {patience:.0f} s for {what}")
        await asyncio.sleep(0.1)
