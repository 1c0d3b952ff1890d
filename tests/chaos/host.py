"""What a run takes from the machine: a folder, ports and processes."""

import os
import socket
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

REPOSITORY = Path(__file__).resolve().parents[2]

Process = subprocess.Popen[bytes]


class Host:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sockets: list[socket.socket] = []
        self.children: list[Process] = []
        # Our end of its pipe closes however we end, even by kill -9. It then kills its group: all that we started.
        self.reaper = subprocess.Popen(
            ["sh", "-c", "trap '' HUP; read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reaper.communicate()
        for child in self.children:
            child.wait()

    def port(self) -> int:
        """It stays bound but not listening, so that nobody else is given it while its server is down."""
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self.sockets.append(holder)
        return int(holder.getsockname()[1])

    def start(self, command: list[str], log: str, output: str | None = None, **variables: str) -> Process:
        """Appends what it prints to the file `log`, or puts its standard output in the file `output`."""
        with (
            (self.folder / log).open("ab") as errors,
            (self.folder / (output or log)).open("wb" if output else "ab") as out,
        ):
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                cwd=self.folder,
                env=os.environ | variables,
                process_group=self.reaper.pid,
            )
        self.children.append(child)
        return child

    def note(self, event: str) -> None:
        """In the time zone of Inquest's logs, to be read beside them."""
        line = f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3] + f" {event}"
        print(line, file=sys.stderr)
        with (self.folder / "events.log").open("a") as events:
            print(line, file=events)
