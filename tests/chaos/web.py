"""A small HTTP/1.1 server that can be made to fail."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import NamedTuple

import orjson

# "down" refuses connections, "hung" never answers, and "mute" does the work but loses the answer.
OUTAGES = ["down", "hung", "mute", "500", "503", "429", "404", "401"]


class Call(NamedTuple):
    path: str
    headers: dict[str, str]
    body: bytes


Answer = tuple[int, object]


class Server:
    def __init__(self, port: int, answer: Callable[[Call], Answer]) -> None:
        self.port, self.answer = port, answer
        self.url = f"http://127.0.0.1:{port}"
        self.outage = ""
        self.connections: set[asyncio.StreamWriter] = set()

    async def listen(self) -> None:
        self.listener = await asyncio.start_server(self.serve, "127.0.0.1", self.port, limit=1 << 20, backlog=1024)

    @asynccontextmanager
    async def failing(self, outage: str) -> AsyncIterator[None]:
        self.outage = outage
        if outage == "down":
            self.listener.close()
            for connection in self.connections:
                connection.transport.abort()
        yield
        self.outage = ""
        if outage == "down":
            await self.listen()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.connections.add(writer)
        with suppress(OSError, EOFError, RuntimeError), closing(writer):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode().split("\r\n")
                headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
                call = Call(first.split()[1], headers, await reader.readexactly(int(headers.get("content-length", 0))))
                if self.outage == "hung":
                    await reader.read()
                    break
                if self.outage == "down":
                    break
                status, content = (int(self.outage), None) if self.outage.isdigit() else self.answer(call)
                if self.outage == "mute":
                    break
                body = b"" if content is None else orjson.dumps(content)
                writer.write(b"HTTP/1.1 %d -\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body))
        self.connections.remove(writer)
