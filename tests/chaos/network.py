"""The proxies between Inquest and the brokers. They read just enough of each request to aim a fault."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from enum import IntEnum
from functools import partial
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Request(IntEnum):
    """The steps of a transaction, by their numbers in Kafka's protocol."""

    PRODUCE = 0
    ADD_OFFSETS = 25
    END_TRANSACTION = 26
    COMMIT_OFFSETS = 28


class Link(NamedTuple):
    broker: str
    client: str
    transport: asyncio.WriteTransport

    def touches(self, party: str) -> bool:
        return party in (self.broker, self.client)


class Network:
    def __init__(self) -> None:
        self.servers: list[asyncio.Server] = []
        self.links: dict[asyncio.Task[None] | None, Link] = {}
        self.severed: list[str] = []
        self.delays: list[tuple[str, float]] = []
        self.watchers: list[Callable[[Link, int], None]] = []

    async def proxy(self, broker: str, port: int, to: int) -> None:
        self.servers.append(await asyncio.start_server(partial(self.relay, broker, to), "127.0.0.1", port))

    @contextmanager
    def cut(self, party: str) -> Iterator[None]:
        for link in self.links.values():
            if link.touches(party):
                link.transport.abort()
        with listed(self.severed, party):
            yield

    @contextmanager
    def delayed(self, party: str, seconds: float) -> Iterator[None]:
        with listed(self.delays, (party, seconds)):
            yield

    async def sees(self, party: str, request: Request, first: Callable[[], None] = lambda: None) -> None:
        """Returns as such a request to or from `party` is passed on. `first` runs just before that."""
        seen = asyncio.Event()

        def watch(link: Link, kind: int) -> None:
            if kind == request and link.touches(party) and not seen.is_set():
                first()
                seen.set()

        with listed(self.watchers, watch):
            await seen.wait()

    async def relay(self, broker: str, to: int, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, RuntimeError), closing(client):
            answers, server = await asyncio.open_connection("127.0.0.1", to, limit=1 << 20)
            answering = asyncio.create_task(copy(answers, client))
            try:
                while True:
                    size = await requests.readexactly(4)
                    request = await requests.readexactly(int.from_bytes(size))
                    client_id = request[10 : 10 + int.from_bytes(request[8:10])].decode()
                    link = self.links[asyncio.current_task()] = Link(broker, client_id, client.transport)
                    if delay := sum(seconds for party, seconds in self.delays if link.touches(party)):
                        await asyncio.sleep(delay)
                    if client.is_closing() or any(map(link.touches, self.severed)):
                        return
                    for watch in self.watchers:
                        watch(link, int.from_bytes(request[:2]))
                    server.write(size + request)
                    await server.drain()
            finally:
                self.links.pop(asyncio.current_task(), None)
                answering.cancel()
                server.close()


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # uvloop raises RuntimeError for a write to a connection that was cut.
    with suppress(OSError, RuntimeError), closing(writer):
        while data := await reader.read(1 << 20):
            writer.write(data)
            await writer.drain()


@contextmanager
def listed(items: list[T], item: T) -> Iterator[None]:
    items.append(item)
    try:
        yield
    finally:
        items.remove(item)
