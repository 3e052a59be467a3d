"""The part of a turn's port that has to do with notifications."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stateflows_es.model.notifications import Page
from stateflows_es.model.outcome import Publication

if TYPE_CHECKING:
    from stateflows_es.behaviors.turn import Turn


class Notices:
    """This one has nothing behind it, for running an engine alone. A partition gives its own."""

    def has_class(self, class_key: str) -> bool:
        return True

    def publish_now(self, turn: Turn, publication: Publication) -> None:
        """It goes out with the partition's next commit, or this raises."""

    def query(self, key: str, names: Sequence[str], since: int | None, after: int, now: int) -> Page:
        return Page([], None)
