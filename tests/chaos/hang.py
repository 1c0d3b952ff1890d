"""A transaction that hangs inside Kafka, and its cure.

A coordinator writes no marker to a partition that has no leader, and never makes up for that. So one broker gets the
only replica of all that a transaction touches, and dies just before another, the coordinator, is asked to commit.
"""

import subprocess

import orjson

import verdict
from cluster import SCRIPT, Broker
from host import Host
from modes import NAME, PARTITIONS, Mode
from network import Request
from stage import Stage
from traffic import Traffic
from verdict import row
from waiting import Trouble, until

COMPACT = {"cleanup.policy": "compact"}
DELETE = {"cleanup.policy": "delete"}
# The partitions of Kafka's own topics, as the brokers are set up.
INTERNAL = 4
DOOMED = {
    "__consumer_offsets": (INTERNAL, COMPACT),
    f"{NAME}.dlq": (PARTITIONS, COMPACT),
    f"{NAME}.holds": (PARTITIONS, COMPACT),
    f"{NAME}.inbox": (PARTITIONS, DELETE),
    f"{NAME}.cases": (1, COMPACT),
    f"{NAME}.reports": (1, DELETE),
}
# The consumer is alone in its process, so that the proxy can tell which commit is its own.
REPLICAS = {"a": ["consumer"], "b": ["controller", "redrive"]}
ADVICE = "kafka-transactions find-hanging"


async def run(host: Host, mode: Mode, seed: int, records: int) -> bool:
    stage = Stage(host, Traffic(mode, seed, records, seconds=15), brokers=3, replicas=REPLICAS)
    cluster, (replica, other) = stage.cluster, stage.replicas
    coordinator, victim, _ = cluster.brokers
    await cluster.start()
    await cluster.create("__transaction_state", INTERNAL, COMPACT, on=coordinator)
    for topic, (partitions, config) in DOOMED.items():
        await cluster.create(topic, partitions, config, on=victim)
    await stage.start(on=victim)

    async def is_leaderless() -> bool:
        return any(it.leader < 0 for it in (await cluster.survey())[1])

    def complaints() -> list[str]:
        return [it for it in (host.folder / replica.log).read_text().splitlines() if ADVICE in it]

    # The lock keeps releases away, so that the very process whose transaction hangs has to recover.
    async with stage.live(), replica.lock:
        await until("the first cases", lambda: bool(stage.desk.unclosed))
        await cluster.network.sees(replica.name, Request.COMMIT_OFFSETS)
        await cluster.network.sees(replica.name, Request.END_TRANSACTION, first=victim.process.kill)
        host.note(f"killed {victim.name} at END_TRANSACTION")
        # The markers of a next transaction would end this one too.
        with cluster.network.cut(replica.name), cluster.network.cut(other.name):
            await until("its partitions to have no leader", is_leaderless)
            await until("the coordinator to give up on them", lambda: has_completed(stage))
            victim.start(cluster.settings)
            await cluster.rejoined(victim)
        host.note(f"{victim.name} is back")

        before = len(complaints())
        await until("Inquest to say why it has stopped", lambda: len(complaints()) > before)
        row("Inquest says", orjson.loads(complaints()[-1])["error"])
        metrics = (await replica.get("/metrics") or b"").decode().splitlines()
        pauses = [it for it in metrics if it.startswith("inquest_delivery_paused") and not it.endswith(" 0")]
        row("its metrics say", ", ".join(pauses))
        hanging = await cure(stage, victim)
        row("hanging transactions aborted", hanging)
    return verdict.judge(await verdict.collect(stage)) and hanging > 0


async def has_completed(stage: Stage) -> bool:
    return not any(it["TransactionState"].startswith("Prepare") for it in await tool(stage, "list"))


async def cure(stage: Stage, broker: Broker) -> int:
    # The tool's unit is minutes, and by default it overlooks anything younger than 15.
    hanging = await tool(stage, "find-hanging", f"--broker-id={broker.node}", "--max-transaction-timeout=0")
    # The offsets go last. Inquest goes on once they are free, and its next commit would also commit what hangs.
    for it in sorted(hanging, key=lambda it: it["Topic"] == "__consumer_offsets"):
        await tool(
            stage,
            "abort",
            f"--topic={it['Topic']}",
            f"--partition={it['Partition']}",
            f"--start-offset={it['StartOffset']}",
        )
    return len(hanging)


async def tool(stage: Stage, *words: str) -> list[dict[str, str]]:
    """Runs kafka-transactions, and returns the rows of its table."""
    jars = subprocess.check_output([SCRIPT, "--classpath"], text=True).strip()
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", jars, "org.apache.kafka.tools.TransactionsCommand"]
    process = stage.host.start([*java, f"--bootstrap-server={stage.cluster.direct}", *words], "tool.log", "table.log")
    await until("kafka-transactions", lambda: process.poll() is not None)
    table = (stage.host.folder / "table.log").read_text()
    stage.host.note(f"kafka-transactions {' '.join(words)}\n{table}".strip())
    if process.returncode:
        raise Trouble("kafka-transactions failed: see tool.log")
    rows = [line.split() for line in table.splitlines()]
    return [dict(zip(rows[0], it, strict=True)) for it in rows[1:]]
