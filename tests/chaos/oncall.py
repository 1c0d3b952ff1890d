"""The person on call, who works through the cases while the faults rain down."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count

from desk import Desk, Json
from modes import number
from traffic import Fate, Traffic
from waiting import until

FAILED = ("open", "classified", "fix_available")
# A command has room for about 5,000 ids.
MOST = 4000


class OnCall:
    def __init__(self, desk: Desk, traffic: Traffic, deploy: Callable[[int], Awaitable[None]]) -> None:
        self.desk, self.traffic, self.deploy = desk, traffic, deploy
        self.names = (f"plan-{it}" for it in count())
        self.planned: set[str] = set()
        self.release = 0

    async def work(self) -> None:
        while True:
            await self.replay()
            await asyncio.sleep(0.2)

    async def tidy(self) -> None:
        """Runs beside `work`, so that closures and erasures meet running plans."""
        while True:
            await self.close()
            await self.verify()
            await self.neglect()
            await self.resume()
            await asyncio.sleep(1)

    async def replay(self) -> None:
        # A release waits for a case of the next wave, or a backlog would be cured before it ever failed.
        newest = max(map(self.wave, self.desk.unclosed), default=0) + self.traffic.is_over
        ripe = [
            it["id"]
            for it in self.failed(Fate.REPLAY)
            if self.wave(it["id"]) < max(newest, self.release + 1) and not self.is_stale(it)
        ]
        if not ripe:
            return
        if (release := max(map(self.wave, ripe))) > self.release:
            await self.deploy(release)
            self.release = release
        if plan := await self.plan(ripe[:MOST]):
            approval = await self.desk.send("redrive.approve", "lead", plan=plan["plan"], digest=plan["digest"])
            if approval["status"] == "applied":
                await until(
                    f"{plan['plan']} to complete", lambda: self.desk.plans[plan["plan"]]["state"] == "completed"
                )

    async def neglect(self) -> None:
        """Makes a plan, and tries only approvals that must not count."""
        fresh = [
            it["id"]
            for it in self.failed(Fate.NEGLECT)
            if it["id"] not in self.planned and self.wave(it["id"]) <= self.release
        ]
        if fresh and (plan := await self.plan(fresh[:MOST])):
            await self.desk.send("redrive.approve", "oncall", plan=plan["plan"], digest=plan["digest"])
            await self.desk.send("redrive.approve", "lead", plan=plan["plan"], digest="0" * 64)

    async def plan(self, ids: list[str]) -> Json | None:
        """Overtaken cases are offered too: it is for Inquest to leave them out."""
        result = await self.desk.send(
            "redrive.plan",
            plan=next(self.names),
            select={"ids": ids},
            fix=f"release {self.release}",
            # Slow enough for faults to land in it.
            rate={"records": max(100, len(ids))},
            include_uncertain=True,
        )
        self.planned.update(ids)
        return result.get("plan")

    async def close(self) -> None:
        hopeless = [it["id"] for it in self.failed(Fate.CLOSE)][:MOST]
        stale = [it["id"] for it in self.failed(Fate.REPLAY) if self.is_stale(it)][:MOST]
        for outcome, ids in ("not_replayable", hopeless), ("superseded", stale):
            if ids:
                closing = await self.desk.send("cases.close", select={"ids": ids}, outcome=outcome, reason="decided")
                if closing["status"] == "applied":
                    await self.desk.send("cases.erase", select={"ids": ids[::2]}, reason="asked for")

    async def verify(self) -> None:
        if ids := [
            name
            for name, it in self.desk.unclosed.items()
            if it["state"] == "replayed" and not self.stays_unverified(name)
        ]:
            await self.desk.send("cases.verify", "auditor", select={"ids": ids[:MOST]}, evidence="it is in the ledger")

    async def resume(self) -> None:
        """Poison among held followers can trip a stop rule."""
        for name in [name for name, it in self.desk.plans.items() if it["state"] == "paused"]:
            await self.desk.send("redrive.resume", plan=name)
        if self.desk.drains_stopped:
            await self.desk.send("redrive.resume")

    def unfinished(self) -> list[Json]:
        """The cases that have yet to get where they are meant to end."""
        neglected = self.failed(Fate.NEGLECT)
        blocked = {it["key_hash"] for it in neglected}
        resting = {it["id"] for it in neglected}
        return [
            it
            for name, it in self.desk.unclosed.items()
            if name not in resting
            and not (it["state"] == "held" and it["key_hash"] in blocked)
            and not (it["state"] == "replayed" and self.stays_unverified(name))
        ]

    def failed(self, fate: Fate) -> list[Json]:
        cases = (it for it in self.desk.unclosed.values() if it["state"] in FAILED)
        return [it for it in cases if self.traffic.fates.get(number(it["id"]), Fate.REPLAY) is fate]

    def wave(self, case_id: str) -> int:
        return self.traffic.wave(number(case_id))

    def is_stale(self, case: Json) -> bool:
        return case["id"] in self.planned and (case["overtaken"] or case.get("refusal") == "stale")

    def stays_unverified(self, case_id: str) -> bool:
        return self.traffic.mode.verify == "manual" and number(case_id) % 11 == 0
