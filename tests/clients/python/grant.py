"""grant.py BROKERS FILE: makes Kafka users, each with a SCRAM password and exactly the rights listed for it.

FILE is a JSON object from each name to the rows of `inquest acls --format json`. A user's password is its name.
"""

import json
import re
import sys
from pathlib import Path

from confluent_kafka import admin


def binding(user: str, right: dict[str, str]) -> admin.AclBinding:
    def constant(name: str) -> str:
        return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).upper()

    pattern = "PREFIXED" if right["resource"] == "transactionalId" else "LITERAL"
    resource, operation = constant(right["resource"]), constant(right["operation"])
    return admin.AclBinding(resource, right["name"], pattern, f"User:{user}", "*", operation, "ALLOW")


def main() -> None:
    client = admin.AdminClient({"bootstrap.servers": sys.argv[1]})
    users: dict[str, list[dict[str, str]]] = json.loads(Path(sys.argv[2]).read_text())
    bindings = [binding(user, right) for user, rights in users.items() for right in rights]
    for start in range(0, len(bindings), 1000):
        for created in client.create_acls(bindings[start : start + 1000]).values():
            created.result()
    # These come last, so a user who can log in has all of its rights.
    scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
    passwords = [admin.UserScramCredentialUpsertion(user, scram, user.encode()) for user in users]
    for altered in client.alter_user_scram_credentials(list(passwords)).values():
        altered.result()


if __name__ == "__main__":
    main()
