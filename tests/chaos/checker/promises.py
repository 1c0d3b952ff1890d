"""The promises. Each yields its breaches."""

from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterator
from hashlib import sha256
from math import inf

from checker.evidence import Evidence
from modes import MARKER, PARTITIONS, position

Breaches = Iterator[str]


def none_lost(seen: Evidence) -> Breaches:
    for number in range(len(seen.source)):
        is_committed = number // PARTITIONS < seen.committed[number % PARTITIONS]
        if is_committed and number not in seen.accepted and number not in seen.letter_of:
            yield f"{position(number)} was neither delivered nor dead-lettered"
    for number in seen.letter_of.keys() ^ seen.case_of.keys():
        yield f"{position(number)} has only one of a dead letter and a case"


def none_twice(seen: Evidence) -> Breaches:
    for number, count in Counter(it.number for it in seen.letters).items():
        if count > 1:
            yield f"{position(number)} has {count} dead letters"
    for it in seen.deliveries if seen.mode.is_gate else ():
        if seen.accepted[it.number] is not it:
            yield f"{position(it.number)} was forwarded again"


def evidence_is_original(seen: Evidence) -> Breaches:
    for it in seen.letters:
        original = seen.source[it.number].redacted()
        if it.original != original:
            yield f"the dead letter of {position(it.number)} differs from it"
        if it.envelope["source"]["payload_sha256"] != sha256(original.value or b"").hexdigest():
            yield f"the dead letter of {position(it.number)} has the wrong digest"
    yield from (f"{position(it.number)} was delivered altered" for it in seen.deliveries if not it.intact)


def keys_in_order(seen: Evidence) -> Breaches:
    if seen.mode.ordering == "none":
        return
    newest: dict[tuple[int, bytes], int] = {}
    for number, it in seen.accepted.items():
        if (key := seen.source[number].key) is not None:
            lane = number % PARTITIONS, key
            if newest.get(lane, -1) < number:
                newest[lane] = number
            elif not seen.is_stray(it):
                yield f"{position(number)} landed after {position(newest[lane])}, under plan {it.plan}"
    if seen.mode.ordering == "hold":
        yield from holds_are_kept(seen)


def holds_are_kept(seen: Evidence) -> Breaches:
    """Nothing passes a record that never landed, until a person has closed it."""
    closings = seen.asked("cases.close")
    barriers: dict[tuple[int, bytes], tuple[float, int]] = {}
    for number, record in enumerate(seen.source):
        if record.key is None:
            continue
        lane = number % PARTITIONS, record.key
        if number not in seen.accepted:
            lifted = closings[number][0].at if number in closings else inf
            barriers[lane] = max(barriers.get(lane, (0, 0)), (lifted, number))
        elif lane in barriers and seen.accepted[number].at < barriers[lane][0]:
            yield f"{position(number)} passed {position(barriers[lane][1])}, which was still open"


def replays_are_approved(seen: Evidence) -> Breaches:
    plans = {it.body["plan"]: it for it in seen.commands if it.body["type"] == "redrive.plan"}
    approved: dict[str, int] = {}
    for at, body, _ in seen.commands:
        if body["type"] == "redrive.approve":
            name = body["plan"]
            if body["digest"] == seen.digests.get(name) and body["actor"] != plans[name].body["actor"]:
                approved.setdefault(name, at)
    planned = seen.asked("redrive.plan")

    for it in seen.deliveries:
        letter = seen.letter_of.get(it.number)
        is_replay = it.plan or (letter and it.accepted and not seen.is_stray(it))
        if not is_replay:
            continue
        if letter is None or not (it.plan or seen.mode.is_gate):
            allowed = False
        elif "held" in letter.envelope:
            # A follower never failed, and needs no approval of its own.
            allowed = it.plan in (None, "drain") or approved.get(it.plan or "", inf) <= it.at
        else:
            # A gate's output does not name the plan.
            names = [plan.body["plan"] for plan in planned[it.number] if it.plan in (None, plan.body["plan"])]
            allowed = any(approved.get(name, inf) <= it.at for name in names)
        if not allowed:
            yield f"{position(it.number)} was replayed under plan {it.plan} with no approval"


def outages_are_not_poison(seen: Evidence) -> Breaches:
    blamed = {it.number: it.envelope["failure"]["code"] for it in seen.letters if "failure" in it.envelope}
    for number, code in (blamed | {it.number: it.code for it in seen.cases if it.code}).items():
        if not seen.source[number].is_poison:
            yield f"{position(number)} is sound, but was blamed with {code}"
    failed_keys = set()
    for number in sorted(seen.letter_of):
        lane = number % PARTITIONS, seen.source[number].key
        if number in blamed:
            failed_keys.add(lane)
        elif seen.mode.ordering != "hold" or lane[1] is None or lane not in failed_keys:
            yield f"{position(number)} was held behind nothing"


def closures_are_earned(seen: Evidence) -> Breaches:
    verifications, closings = seen.asked("cases.verify"), seen.asked("cases.close")
    for it in seen.cases:
        landed = it.number in seen.accepted and seen.accepted[it.number].at <= it.at
        match it.state, it.outcome:
            case "replayed", _:
                earned = landed
            case "closed", "delivered":
                earned = landed and it.code is None
            case ("closed", "recovered") | ("verified", _):
                is_verified = any(command.at <= it.at for command in verifications[it.number])
                earned = landed and (is_verified or seen.mode.verify == "handler")
            case "closed", _:
                decisions = [(body["actor"], body["outcome"]) for at, body, _ in closings[it.number] if at <= it.at]
                earned = (it.actor, it.outcome) in decisions
            case _:
                earned = True
        if not earned:
            yield f"nothing justifies {position(it.number)} being {it.state}, with the outcome {it.outcome}"


def nothing_leaks(seen: Evidence) -> Breaches:
    marker = MARKER.encode()
    # Base64 spells it in three ways, by where it starts.
    spellings = [marker, marker.hex().encode(), *(b64encode(marker[skip : skip + 6]) for skip in range(3))]
    for name, text in seen.public.items():
        yield from (f"{name} has {it.decode()}" for it in spellings if it in text)


def erasures_are_asked_for(seen: Evidence) -> Breaches:
    erasures = seen.asked("cases.erase")
    for it in seen.letters:
        case = seen.case_of.get(it.number)
        if it.erased and not (case and case.state == "closed" and it.number in erasures):
            yield f"the evidence of {position(it.number)} was erased unasked"
        if case and case.erased != it.erased:
            yield f"{position(it.number)} and its dead letter disagree on whether it is erased"


def index_is_true(seen: Evidence) -> Breaches:
    for number in seen.listed.keys() | seen.case_of.keys():
        state = seen.case_of[number].state if number in seen.case_of else None
        if seen.listed.get(number) != state:
            yield f"{position(number)} is {state}, but is listed as {seen.listed.get(number)}"


PROMISES: dict[str, Callable[[Evidence], Breaches]] = {
    "none lost": none_lost,
    "no second dead letter or forward": none_twice,
    "evidence byte for byte": evidence_is_original,
    "no key out of order": keys_in_order,
    "no replay without approval": replays_are_approved,
    "no dead letter from an outage": outages_are_not_poison,
    "no closure without verification or a name": closures_are_earned,
    "no payload in logs, metrics or cases": nothing_leaks,
    "no erasure but on request": erasures_are_asked_for,
    "the command line agrees with the cases": index_is_true,
}
