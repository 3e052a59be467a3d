"""Which instance a stored record belongs to."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from stateflows_es.model.envelope import CALL
from stateflows_es.replay.scratch import Store, Within
from stateflows_es.runtime import receipts
from stateflows_es.runtime.calls import callees
from stateflows_es.runtime.schedule import DUE_TIMES

_KEY = re.compile(r"[a-z]+/([^/|]+/[^/|]+/[^/|]+/[^/|]*)")


def subject_of(name: str) -> str:
    """For a due time the record that it is about, and for any other its own name."""
    return name.split("/", 2)[-1] if name.startswith((DUE_TIMES, receipts.EXPIRIES)) else name


class Owners:
    """Most names have the key in them. A receipt's is a hash, so it is noted from the turn that left it."""

    def __init__(self, store: Store) -> None:
        self._noted = Within(store, "owner/")

    def note(self, key: str, fields: Mapping[str, Any]) -> None:
        """For a turn or a release."""
        for change in fields["changes"]:
            if change["record"].startswith(receipts.TABLE):
                self._noted.put(change["record"], key.encode())
        if call := fields.get("marks", {}).get(CALL):
            facts = msgspec.json.decode(call)
            if facts["attempt"] is None:
                self._noted.put(callees.TABLE + facts["stamp"]["id"], key.encode())

    def of(self, name: str) -> str | None:
        """None for what is the partition's own."""
        if match := _KEY.match(subject := subject_of(name)):
            return match[1]
        noted = self._noted.get(subject)
        return None if noted is None else noted.decode()
