"""One Inquest process, through its restarts."""

import asyncio
import os
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import topology
from host import REPOSITORY, Host, Process
from waiting import Trouble, until

INQUEST = str(Path(os.environ.get("INQUEST", REPOSITORY / "target/release/inquest")).resolve())


class Replica:
    process: Process

    def __init__(self, host: Host, name: str, roles: list[str]) -> None:
        self.host, self.name, self.roles, self.port = host, name, roles, host.port()
        self.log = f"inquest-{name}.log"
        self.starts = 0
        # Held by whoever stops the process on purpose.
        self.lock = asyncio.Lock()

    async def start(self) -> None:
        self.starts += 1
        self.process = self.host.start(
            [INQUEST, "run", topology.FILE, *(f"--role={role}" for role in self.roles)],
            self.log,
            REPLICA=self.name,
            INCARNATION=f"{self.name}.{self.starts}",
            METRICS_PORT=str(self.port),
        )

        async def is_up() -> bool:
            self.check_alive()
            return await self.get("/livez") is not None

        await until(f"{self.name} to start", is_up)

    async def stop(self) -> None:
        self.process.terminate()
        await until(f"{self.name} to drain", lambda: self.process.poll() is not None)

    async def restart(self) -> None:
        """As a deployment would."""
        async with self.lock:
            self.check_alive()
            await self.stop()
            await self.start()

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise Trouble(f"{self.name} exited by itself with {self.process.returncode}: see {self.log}")

    async def watch(self) -> None:
        """Keeps its metrics for the checker, and ends the run if it dies."""
        while True:
            async with self.lock:
                self.check_alive()
            await self.scrape()
            await asyncio.sleep(2)

    async def scrape(self) -> None:
        metrics = await self.get("/metrics")
        with (self.host.folder / f"metrics-{self.name}.log").open("ab") as log:
            log.write(metrics or b"")

    async def get(self, path: str) -> bytes | None:
        def fetch() -> bytes | None:
            connection = HTTPConnection("127.0.0.1", self.port, timeout=2)
            try:
                connection.request("GET", path)
                return connection.getresponse().read()
            except (OSError, HTTPException):
                return None
            finally:
                connection.close()

        return await asyncio.to_thread(fetch)
