"""The application that the contenders call: floor/src/bin/handler.rs."""

import contextlib
import http.client
import json
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from . import yardsticks
from .checks import wait_for
from .processes import free_port, running

CALLS_IN_FLIGHT = 64


@dataclass
class Handler:
    port: int

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def url(self, path: str) -> str:
        return f"http://{self.address}/{path}"

    def listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def accepted(self) -> int:
        return int(self._call("GET", "/count"))

    def delays_us(self) -> list[int]:
        return list(json.loads(self._call("GET", "/delays")))

    def fix(self) -> None:
        """Makes it accept poison too."""
        self._call("POST", "/fix")

    def _call(self, method: str, path: str) -> bytes:
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=30)) as connection:
            connection.request(method, path)
            return connection.getresponse().read()


@contextlib.contextmanager
def local_handler(delay_ms: int = 0) -> Iterator[Handler]:
    program = yardsticks.floor("handler")
    handler = Handler(free_port())
    with running("the handler", [program, str(handler.port), str(delay_ms)]):
        wait_for("the handler", handler.listening)
        yield handler
