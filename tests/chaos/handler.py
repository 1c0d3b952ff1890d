"""The application. It turns down a record that needs a later release, and logs each verdict before it answers."""

import time
from base64 import b64decode
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes
from zlib import crc32

import orjson

from modes import MARKER
from web import Answer, Call


class Handler:
    def __init__(self, log: Path) -> None:
        self.log = log.open("w")
        self.release = 0

    def answer(self, call: Call) -> Answer:
        if call.path == "/health":
            return 204, None
        caller = f"{time.time_ns() // 1_000_000} {call.headers['x-replica']}"
        answer = self.batch(call, caller) if call.path == "/batch" else self.record(call, caller)
        self.log.flush()
        return answer

    def record(self, call: Call, caller: str) -> Answer:
        key = unquote_to_bytes(call.headers.get("inquest-key", ""))
        verdict = self.verdict(orjson.loads(call.body or "null"))
        self.note(caller, call.headers["idempotency-key"], call.headers.get("inquest-replay"), verdict, key + call.body)
        return (204, None) if verdict == "ok" else (422 if verdict == "reject" else 500, failure(verdict))

    def batch(self, call: Call, caller: str) -> Answer:
        failures = []
        for it in orjson.loads(call.body)["records"]:
            key = b64decode(it.get("key_base64", "")) if it["key"] is None else it["key"].encode()
            verdict = self.verdict(it["value"])
            value = b"" if it["value"] is None else orjson.dumps(it["value"])
            self.note(caller, it["idempotency_key"], it["replay"], verdict, key + value)
            if verdict != "ok":
                failures.append({"id": it["id"], "verdict": verdict} | failure(verdict))
        return (200, {"failures": failures}) if failures else (204, None)

    def verdict(self, value: Any) -> str:
        return "ok" if value is None or value.get("needs", 0) <= self.release else str(value["else"])

    def note(self, caller: str, idempotency_key: str, plan: str | None, verdict: str, content: bytes) -> None:
        self.log.write(f"{caller} {idempotency_key} {plan or '-'} {verdict} {crc32(content)}\n")


def failure(verdict: str) -> dict[str, str]:
    return {"code": f"TOO_NEW_{verdict.upper()}", "message": f"cannot book {MARKER}", "stack": f"at book({MARKER})"}
