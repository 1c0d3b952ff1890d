"""Collects the evidence from the topics and the run's folder, where it leaves the side topics as text."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from sys import intern
from typing import Any, cast
from zlib import crc32

import orjson
from confluent_kafka import Message

from checker import topics
from checker.evidence import Case, Command, Delivery, Evidence, Headers, Json, Letter, Record
from modes import NAME, OUTPUT, PARTITIONS, SOURCE, Mode, number
from waiting import Trouble


def gather(mode: Mode, client: dict[str, Any], folder: Path, committed: list[int]) -> Evidence:
    def side(name: str) -> Iterator[Message]:
        with (folder / f"topic-{name}.log").open("wb") as copy:
            for it in topics.read(client, f"{NAME}.{name}"):
                text = (headers(it)[-1][1] if name == "dlq" and it.headers() else it.value()) or b""
                copy.write(b"%d %b %b\n" % (it.timestamp()[1], it.key() or b"-", text))
                yield it

    source = read_source(topics.read(client, SOURCE))
    deliveries = forwards(topics.read(client, OUTPUT), source) if mode.is_gate else calls(folder, mode, source)
    letters = list(read_letters(side("dlq")))
    cases, digests = read_cases(side("cases"))
    commands = [command(it) for it in side("control")]
    for _ in side("reports"):
        pass
    public = [*folder.glob("inquest-*.log"), *folder.glob("metrics-*.log"), folder / "topic-cases.log"]
    listed = map(orjson.loads, (folder / "listed.log").read_bytes().splitlines())
    return Evidence(
        mode,
        source,
        committed,
        list(deliveries),
        letters,
        cases,
        commands,
        digests,
        public={it.name: it.read_bytes() for it in public},
        listed={number(it["id"]): it["state"] for it in listed},
    )


def headers(message: Message) -> Headers:
    return cast(Headers, tuple(message.headers() or ()))


def read_source(messages: Iterable[Message]) -> list[Record]:
    found = {}
    for it in messages:
        record = Record(it.key(), it.value(), headers(it), it.timestamp()[1])
        place = (it.offset() or 0) * PARTITIONS + (it.partition() or 0)
        if int(record.headers[0][1] or b"") != place:
            raise Trouble(f"Kafka itself lost or doubled a record of {SOURCE}/{it.partition()} before {it.offset()}")
        found[place] = record
    return [found[it] for it in sorted(found)]


def forwards(messages: Iterable[Message], source: list[Record]) -> Iterator[Delivery]:
    for it in messages:
        kept = headers(it)
        place = int(kept[0][1] or b"")
        original = source[place]
        # A replay has lost its credentials.
        same_headers = kept == original.headers or kept == original.redacted().headers
        yield Delivery(place, it.timestamp()[1], True, same_headers and (it.key(), it.value()) == original[:2])


def calls(folder: Path, mode: Mode, source: list[Record]) -> Iterator[Delivery]:
    # The handler gets the JSON that follows a registry's prefix.
    prefix = 5 if mode.registry else 0
    with (folder / "handler.log").open() as log:
        for at, caller, idempotency_key, plan, verdict, checksum in map(str.split, log):
            case_id, timestamp = idempotency_key.split("@")
            original = source[place := number(case_id)]
            content = (original.key or b"") + (original.value or b"")[prefix:]
            intact = int(timestamp) == original.timestamp and int(checksum) == crc32(content)
            yield Delivery(place, int(at), verdict == "ok", intact, None if plan == "-" else plan, intern(caller))


def read_letters(messages: Iterable[Message]) -> Iterator[Letter]:
    chunks: dict[bytes, list[Message]] = {}
    tombstones = set()
    for it in messages:
        key = it.key() or b""
        if it.value() is None:
            tombstones.add(key)
        else:
            case_id, _, suffix = key.partition(b"#")
            chunks.setdefault(case_id + b"#" + suffix.partition(b".")[0], []).append(it)
    for parts in chunks.values():
        # A letter that was written twice under one key is still two letters.
        starts = [index for index, it in enumerate(parts) if envelope(it).get("chunk", {}).get("index", 0) == 0]
        for start, end in pairwise([*starts, len(parts)]):
            yield letter(parts[start:end], any(it.key() in tombstones for it in parts))


def envelope(message: Message) -> Json:
    return cast(Json, orjson.loads(headers(message)[-1][1] or b""))


def letter(chunks: list[Message], erased: bool) -> Letter:
    *kept, (_, key), _ = headers(chunks[0])
    about = envelope(chunks[0])
    value = None if about["source"]["value_null"] else b"".join(it.value() or b"" for it in chunks)
    original = Record(key, value, tuple(kept), about["source"]["timestamp"])
    return Letter(number(about["dead_letter_id"]), chunks[0].timestamp()[1], original, about, erased)


def read_cases(messages: Iterable[Message]) -> tuple[list[Case], dict[str, str]]:
    cases, digests = [], {}
    for message in messages:
        kind, _, name = (message.key() or b"").decode().partition("/")
        it = orjson.loads(message.value() or b"{}")
        if kind == "plan":
            digests[name] = it["digest"]
        elif kind == "case":
            # Later steps, such as an erasure, repeat the state.
            actor = next(step["actor"] for step in it["history"] if step["state"] == it["state"])
            at = message.timestamp()[1]
            cases.append(Case(number(name), at, it["state"], it["code"], it.get("outcome"), actor, "erased" in it))
    return cases, digests


def command(message: Message) -> Command:
    body = orjson.loads(message.value() or b"")
    return Command(message.timestamp()[1], body, frozenset(map(number, body.get("select", {}).get("ids", ()))))
