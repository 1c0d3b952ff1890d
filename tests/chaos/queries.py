"""Questions on the command line, which keep its index busy."""

import asyncio
import shutil

import topology
from host import Host
from replica import INQUEST
from waiting import until


class Queries:
    def __init__(self, host: Host) -> None:
        self.host, self.index = host, host.folder / "index"
        self.lock = asyncio.Lock()

    async def ask(self, *words: str, output: str = "answer.log") -> bool:
        """Whether it succeeded."""
        async with self.lock:
            command = [INQUEST, *words, "-t", topology.FILE, "--json"]
            process = self.host.start(command, "queries.log", output, XDG_CACHE_HOME=str(self.index))
            await until(f"`inquest {' '.join(words)}`", lambda: process.poll() is not None)
            return process.returncode == 0

    async def keep_asking(self) -> None:
        while True:
            # It may well fail while Kafka is out of reach. The checker judges the last answer, from the same index.
            await self.ask("cases", "groups")
            await asyncio.sleep(3)

    async def delete_index(self) -> None:
        async with self.lock:
            shutil.rmtree(self.index, ignore_errors=True)
