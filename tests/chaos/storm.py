"""A run under faults."""

import verdict
from faults import Faults
from host import Host
from modes import Mode
from stage import FLEET, Stage
from traffic import Traffic
from waiting import Stalled, first


async def run(host: Host, mode: Mode, seed: int, records: int, count: int, gap: float, plant: bool) -> bool:
    stage = Stage(host, Traffic(mode, seed, records, seconds=max(count, 2) * gap), brokers=3, replicas=FLEET)
    faults = Faults(stage)
    await stage.cluster.start()
    await stage.start()
    stall = None
    try:
        async with stage.live(stage.queries.keep_asking()):
            await faults.rain(seed, count, gap)
    except* Stalled as stalls:
        # What it did until then is still worth judging.
        stall = first(stalls)
        host.note(f"stalled: {stall}")
    seen = await verdict.collect(stage)
    verdict.row("faults", verdict.tally(faults.done))
    verdict.row("faults in the middle of a transaction", faults.in_transactions)
    all_kept = verdict.judge(seen)
    verdict.row("all work finished", f"STALLED: {stall}" if stall else "yes")
    return all_kept and not stall and (not plant or verdict.catches_plants(seen))
