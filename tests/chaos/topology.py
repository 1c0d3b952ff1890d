"""The files that Inquest is run with. JSON is YAML too."""

from pathlib import Path
from typing import Any

import orjson

from modes import NAME, OUTPUT, SOURCE, Mode

FILE = "topology.yaml"
SCHEMA = "schema.json"


def write(folder: Path, mode: Mode, brokers: str, handler: str, registry: str, more: dict[str, Any]) -> None:
    topology: dict[str, Any] = {
        "name": NAME,
        "kafka": {
            "bootstrap.servers": brokers,
            # The proxies tell the replicas apart by this.
            "client.id": "${REPLICA:-command-line}",
            # Shorter than the longer faults, so that owners lose their partitions and transactions time out.
            "session.timeout.ms": "4000",
            "heartbeat.interval.ms": "500",
            "transaction.timeout.ms": "6000",
        },
        "source": {"topics": [SOURCE], "start": "earliest"},
        "ordering": mode.ordering,
        "payload": {"format": "json"},
        "verify": mode.verify,
        "business": {"fields": {"entity_id": {"key": True}}},
        "metrics": {"listen": "127.0.0.1:${METRICS_PORT:-0}"},
    }
    if mode.registry:
        topology["payload"]["registry"] = {"url": registry}
    if mode.is_gate:
        topology["payload"]["schema"] = SCHEMA
        topology["output"] = {"topic": OUTPUT}
        write_schema(folder, release=0)
    else:
        topology["retry"] = {"attempts": 4, "backoff": "50ms", "max_backoff": "500ms"}
        topology["handler"] = {
            "url": f"{handler}/{mode.delivery}",
            "health": f"{handler}/health",
            "format": mode.delivery,
            "timeout": "4s",
            # Each call and each dead letter names the process that it came from.
            "headers": {"X-Replica": "${INCARNATION:-none}"},
            "version": "${INCARNATION:-none}",
        }
    (folder / FILE).write_bytes(orjson.dumps(topology | more, option=orjson.OPT_INDENT_2))


def write_schema(folder: Path, release: int) -> None:
    # A process may be starting, and must not read half a file.
    draft = folder / f"{SCHEMA}.new"
    draft.write_bytes(orjson.dumps({"type": "object", "properties": {"needs": {"maximum": release}}}))
    draft.replace(folder / SCHEMA)
