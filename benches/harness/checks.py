"""A figure counts only if the run behind it did the whole job."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


class RunError(Exception):
    """The run went wrong, so it has no figures."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise RunError(complaint)


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = 45, every: float = 0.1) -> T:
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        require(time.monotonic() < deadline, f"waited {seconds} s for {what}")
        time.sleep(every)
    return found


@contextlib.contextmanager
def exit_on_failure() -> Iterator[None]:
    try:
        yield
    except RunError as failure:
        sys.exit(str(failure))
