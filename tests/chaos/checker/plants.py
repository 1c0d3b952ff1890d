"""Faults planted in the evidence of a clean run, to show that the checker would notice them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from checker import promises
from checker.evidence import Delivery, Evidence, Record
from modes import MARKER


class Plant(NamedTuple):
    what: str
    promise: Callable[[Evidence], promises.Breaches]
    evidence: Evidence


def plants(seen: Evidence) -> Iterator[Plant]:
    sound = next(it for it in seen.accepted.values() if it.number not in seen.letter_of)
    failed = next(it for it in seen.letters if "failure" in it.envelope and it.original.value)
    unsent = next(it for it in seen.letters if "failure" in it.envelope and it.number not in seen.accepted)
    unclosed = next(it for it in seen.case_of.values() if it.state != "closed")

    def delivering(*more: Delivery) -> Evidence:
        return replace(seen, deliveries=[*seen.deliveries, *more])

    def altering(original: Record) -> Evidence:
        return replace(seen, letters=[it._replace(original=original) if it is failed else it for it in seen.letters])

    def without(kind: str) -> Evidence:
        return replace(seen, commands=[it for it in seen.commands if it.body["type"] != kind])

    others = [it for it in seen.deliveries if it.number != sound.number]
    yield Plant("a record vanishes", promises.none_lost, replace(seen, deliveries=others))
    yield Plant("a dead letter is doubled", promises.none_twice, replace(seen, letters=[*seen.letters, failed]))
    if seen.mode.is_gate:
        yield Plant("a record is forwarded twice", promises.none_twice, delivering(sound._replace()))

    value = failed.original.value or b""
    flipped = failed.original._replace(value=bytes([value[0] ^ 1]) + value[1:])
    yield Plant("one bit of a value flips", promises.evidence_is_original, altering(flipped))
    yield Plant("headers are dropped", promises.evidence_is_original, altering(failed.original._replace(headers=())))

    if seen.mode.ordering != "none":
        late = overtakable(seen)
        reordered = [*(it for it in seen.deliveries if it.number != late.number), late]
        yield Plant("a record lands last of its key", promises.keys_in_order, replace(seen, deliveries=reordered))
    if seen.mode.ordering == "hold":
        yield Plant("followers pass an open case", promises.keys_in_order, without("cases.close"))

    replay = Delivery(unsent.number, 0, accepted=True, intact=True, plan=next(iter(seen.digests)))
    yield Plant("a replay comes before its approval", promises.replays_are_approved, delivering(replay))
    stale = replace(seen, digests=dict.fromkeys(seen.digests, "another"))
    yield Plant("approvals name another digest", promises.replays_are_approved, stale)

    blamed = replace(seen, letters=[*seen.letters, failed._replace(number=sound.number)])
    yield Plant("a sound record is blamed", promises.outages_are_not_poison, blamed)

    recovered = unclosed._replace(number=unsent.number, state="closed", outcome="recovered")
    yield Plant("an unsent case is recovered", promises.closures_are_earned, replace(seen, cases=[recovered]))
    yield Plant("nobody asked for the closures", promises.closures_are_earned, without("cases.close"))
    if seen.mode.verify == "manual":
        yield Plant("nobody verified the replays", promises.closures_are_earned, without("cases.verify"))

    for kind in "inquest", "metrics", "topic":
        name = next(it for it in seen.public if it.startswith(kind))
        leaky = replace(seen, public=seen.public | {name: seen.public[name] + MARKER.encode()})
        yield Plant(f"a payload reaches {name}", promises.nothing_leaks, leaky)

    yield Plant("nobody asked for the erasures", promises.erasures_are_asked_for, without("cases.erase"))
    outdated = replace(seen, listed=seen.listed | {unclosed.number: "closed"})
    yield Plant("the index has a wrong state", promises.index_is_true, outdated)


def overtakable(seen: Evidence) -> Delivery:
    """A live record that a later one of its key followed."""
    earlier: dict[bytes | None, Delivery] = {}
    for number, it in seen.accepted.items():
        # Only the usual keys stay on one partition.
        key = seen.source[number].key
        if key and key.isascii() and number not in seen.letter_of and earlier.setdefault(key, it) is not it:
            return earlier[key]
    raise LookupError("no key was delivered twice")
