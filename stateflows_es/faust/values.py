"""What an agent gets, and how a record becomes that."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from stateflows_es.client.watch import Types
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.keys import Key, canonical
from stateflows_es.model.times import from_text, to_datetime

E_co = TypeVar("E_co", covariant=True)


@dataclass(frozen=True)
class Notification(Generic[E_co]):
    event: E_co
    key: str
    """The publisher's, such as `host/StateMachine/Order/42`."""
    id: str
    """The same each time that this notification is read, so it can deduplicate."""
    time: datetime
    revision: int

    @property
    def instance(self) -> str:
        """The last part of the key, decoded."""
        return Key.parse(self.key).instance


def read_notification(
    types: Types[E_co], headers: Iterable[tuple[str, bytes | None]], data: bytes | None
) -> Notification[E_co] | None:
    """None for a type that is not asked for."""
    texts = {name: (value or b"").decode(errors="replace") for name, value in headers}
    if (name := texts.get("ce_type")) not in types.names:
        return None
    if missing := {"ce_id", "ce_source", "ce_time", "ce_revision"} - texts.keys():
        raise StateflowsError(f"a {name} lacks {', '.join(sorted(missing))}, so no worker has published it")
    return Notification(
        event=types.read(texts["ce_type"], texts["ce_id"], data or b"{}"),
        key=canonical(texts["ce_source"]),  # not the record's key, which `group_by` replaces
        id=texts["ce_id"],
        time=to_datetime(from_text(texts["ce_time"])),
        revision=int(texts["ce_revision"]),
    )
