"""A stand-in for a schema registry, in which every id is a version of the source's subject."""

import orjson

from modes import SOURCE
from web import Answer, Call

SCHEMA = {"type": "object", "required": ["memo"]}


def answer(call: Call) -> Answer:
    match call.path.partition("?")[0].split("/")[1:]:
        case ["schemas", "ids", _]:
            return 200, {"schemaType": "JSON", "schema": orjson.dumps(SCHEMA).decode()}
        case ["schemas", "ids", number, "versions"]:
            return 200, [{"subject": f"{SOURCE}-value", "version": int(number)}]
        case ["schemas", "types"]:
            return 200, ["JSON"]
        case _:
            return 404, {"error_code": 404}
