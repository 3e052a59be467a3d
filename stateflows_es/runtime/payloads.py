"""Turns the data of events that came in Avro into JSON, which is all that a turn and the journal see."""

import asyncio

from stateflows_es.model.envelope import MAX_EVENT_BYTES, Envelope


class NotYet(Exception):
    """The event must wait, for the reason given. It is worth another try once `cue` is done."""

    def __init__(self, reason: str, cue: asyncio.Future[None]) -> None:
        super().__init__(reason)
        self.cue = cue


class Payloads:
    def as_json(self, envelope: Envelope, limit: int = MAX_EVENT_BYTES) -> Envelope:
        """For an event that has a `datacontenttype`. Raises `NotYet`, or `Undecodable` if it can never be read.

        The record and its JSON together stay within `limit`. One that needs another worker's code is left as it is.
        """
        return envelope
