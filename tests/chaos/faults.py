"""The faults. The seed fixes their kinds, order, victims and lengths; the machine's timing does the rest."""

import asyncio
import signal
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from random import Random

from host import Process
from network import Request
from stage import Stage
from web import OUTAGES, Server

Fault = Callable[[Random], Coroutine[None, None, None]]


class Faults:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.cluster, self.network = stage, stage.cluster, stage.cluster.network
        self.done: Counter[str] = Counter()
        self.in_transactions = 0
        # Two in sync of three can spare only one broker.
        self.one_broker = asyncio.Lock()
        self.one_outage = asyncio.Lock()

    async def rain(self, seed: int, count: int, gap: float) -> None:
        """One begins every `gap` seconds, so the longer ones overlap."""
        random = Random(f"faults {seed}")
        kinds: list[Fault] = [self.kill_inquest, self.freeze_inquest, self.kill_broker, self.freeze_broker]
        kinds += [self.cut, self.delay, self.delete_index]
        kinds += [] if self.stage.mode.is_gate else [self.flap_handler]
        kinds += [self.flap_registry] if self.stage.mode.registry else []
        deck: list[Fault] = []
        async with asyncio.TaskGroup() as tasks:
            for index in range(count):
                # Every kind has its turn before any has another.
                deck = deck or random.sample(kinds, len(kinds))
                await asyncio.sleep(gap if index else gap / 2)
                tasks.create_task(deck.pop()(Random(random.random())))

    async def kill_inquest(self, random: Random) -> None:
        replica = random.choice(self.stage.replicas)
        async with replica.lock:
            seconds = await self.aim(random, "kill inquest", replica.name, longest=3)
            replica.check_alive()
            await kill(replica.process, seconds)
            await replica.start()

    async def freeze_inquest(self, random: Random) -> None:
        replica = random.choice(self.stage.replicas)
        async with replica.lock:
            await freeze(replica.process, await self.aim(random, "freeze inquest", replica.name, longest=10))

    async def kill_broker(self, random: Random) -> None:
        broker = random.choice(self.cluster.brokers)
        async with self.one_broker:
            await self.cluster.whole()
            await kill(broker.process, await self.aim(random, "kill broker", broker.name, longest=3))
            broker.start(self.cluster.settings)
            await self.cluster.rejoined(broker)

    async def freeze_broker(self, random: Random) -> None:
        broker = random.choice(self.cluster.brokers)
        async with self.one_broker:
            await self.cluster.whole()
            await freeze(broker.process, await self.aim(random, "freeze broker", broker.name, longest=10))
            await self.cluster.rejoined(broker)

    async def cut(self, random: Random) -> None:
        party = self.party(random)
        seconds = await self.aim(random, "cut", party, longest=8)
        with self.network.cut(party):
            await asyncio.sleep(seconds)

    async def delay(self, random: Random) -> None:
        party, each = self.party(random), random.choice([0.05, 0.3, 1, 3])
        seconds = await self.aim(random, "delay", party, longest=8, detail=f" by {each} s")
        with self.network.delayed(party, each):
            await asyncio.sleep(seconds)

    async def flap_handler(self, random: Random) -> None:
        await self.flap(random, "handler", self.stage.handler)

    async def flap_registry(self, random: Random) -> None:
        await self.flap(random, "registry", self.stage.registry)

    async def flap(self, random: Random, name: str, server: Server) -> None:
        outage, seconds = random.choice(OUTAGES), random.uniform(2, 7)
        async with self.one_outage, server.failing(outage):
            self.begin(f"flap {name}", f"{outage} for {seconds:.1f} s")
            await asyncio.sleep(seconds)

    async def delete_index(self, _: Random) -> None:
        await self.stage.queries.delete_index()
        self.begin("delete index", "between two queries")

    def party(self, random: Random) -> str:
        return random.choice([it.name for it in self.stage.replicas] + [it.name for it in self.cluster.brokers])

    async def aim(self, random: Random, kind: str, victim: str, longest: float, detail: str = "") -> float:
        """Waits for a step of one of the victim's transactions, if one comes soon. Returns the fault's length."""
        request, seconds, moment = random.choice(list(Request)), random.uniform(longest / 4, longest), ""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.network.sees(victim, request), 2)
            self.in_transactions += 1
            moment = f", at {request.name}"
        self.begin(kind, f"{victim}{detail} for {seconds:.1f} s{moment}")
        return seconds

    def begin(self, kind: str, detail: str) -> None:
        self.done[kind] += 1
        self.stage.host.note(f"{kind}: {detail}")


async def kill(process: Process, seconds: float) -> None:
    process.kill()
    await asyncio.sleep(seconds)
    await asyncio.to_thread(process.wait)


async def freeze(process: Process, seconds: float) -> None:
    process.send_signal(signal.SIGSTOP)
    try:
        await asyncio.sleep(seconds)
    finally:
        process.send_signal(signal.SIGCONT)
