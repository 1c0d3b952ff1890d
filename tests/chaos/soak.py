"""Steady load with no faults, to see that one Inquest process does not grow."""

import asyncio
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from host import Host
from modes import Mode
from stage import ALONE, Stage
from traffic import Traffic
from verdict import row

RECORDS_A_SECOND = 2000
SAMPLES = 200


class Usage(NamedTuple):
    mebibytes: float
    descriptors: float
    threads: float


# Connections come and go, with a thread each, and the allocator keeps some of what is freed.
SLACK = Usage(mebibytes=8, descriptors=8, threads=2)


async def run(host: Host, mode: Mode, seed: int, minutes: float) -> bool:
    seconds = minutes * 60
    stage = Stage(host, Traffic(mode, seed, int(RECORDS_A_SECOND * seconds), seconds), brokers=1, replicas=ALONE)
    await stage.cluster.start()
    # The controller keeps each case in memory until it is removed.
    await stage.start(retention={"erase_after": "5s", "remove_after": "10s"})
    samples = []
    print(f"{'seconds':>8}{'records':>12}{'closed':>9}{'MiB':>8}{'descriptors':>13}{'threads':>9}")
    async with stage.live():
        start = time.monotonic()
        for index in range(1, SAMPLES + 1):
            await asyncio.sleep(start + seconds * index / SAMPLES - time.monotonic())
            samples.append(now := usage(stage.replicas[0].process.pid))
            if index % 10 == 0:
                work = f"{time.monotonic() - start:8.0f}{await stage.committed():12,}{stage.desk.closures:9,}"
                print(f"{work}{now.mebibytes:8.1f}{now.descriptors:13}{now.threads:9}", flush=True)
    # The first quarter is the warm-up.
    quarter, all_flat = SAMPLES // 4, True
    for name, slack, series in zip(Usage._fields, SLACK, zip(*samples, strict=True), strict=True):
        early, late = median(series[quarter : 2 * quarter]), median(series[-quarter:])
        is_flat = late <= early + slack
        row(name, f"{'flat' if is_flat else 'GROWING'}: {early:.0f} in the second quarter, {late:.0f} in the last")
        all_flat &= is_flat
    return all_flat


def usage(pid: int) -> Usage:
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return Usage(int(status["VmRSS"].split()[0]) / 1024, len(list((process / "fd").iterdir())), int(status["Threads"]))
