"""One sender: the ways in which it sends, and its notes of what it was told."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from stateflows_es import OutcomeUnknown, Status, Target
from stateflows_es.runtime.ports import LogError
from stateflows_es.wire.records import home_of

_SECONDS_BEFORE_SENDING_AGAIN = 0.2
_EAGER_TRIES = 15


@dataclass(slots=True)
class Attempt:
    """One try at writing one record. Its place in `told` is in the record, as the attribute `attempt`."""

    sender: int
    way: str
    """send, post, foreign or abort."""
    key: str
    type: str
    fault: str | None = None
    """The status that a record with something wrong with it must end in."""
    is_written: bool = False
    """False if that is unknown."""
    status: str | None = None
    revision: int | None = None
    response: object = None
    original_status: str | None = None


class Sender:
    def __init__(self, number, random, told, client, foreign=None):
        self.number = number
        self.random = random
        self.foreign = foreign
        self.is_answered = False
        self._told = told
        self._client = client
        self._tags = 0

    def new_tag(self):
        self._tags += 1
        return f"s{self.number}.{self._tags}"

    async def send(self, key, event, id=None, **headers):
        """Gives the result, or None if the outcome is unknown."""
        attempt, number = self._begin("send", key, event)
        try:
            result = await self._client[Target(key)].send(event, id=id, headers=headers | number)
        except OutcomeUnknown:
            return None
        attempt.is_written = self.is_answered = True
        attempt.status, attempt.revision, attempt.response = result.status.value, result.revision, result.response
        attempt.original_status = result.original_status and result.original_status.value
        return result

    async def insist(self, key, event, id=None, **headers):
        """It backs off in the end. Each copy of an event that fails is run, so their backlog could grow for ever."""
        tries = count()
        while (result := await self.send(key, event, id, **headers)) is None or result.status is Status.OVERLOADED:
            await asyncio.sleep(_SECONDS_BEFORE_SENDING_AGAIN + max(0, next(tries) - _EAGER_TRIES))
        return result

    async def schedule(self, key, event, id, **when):
        while True:
            attempt, number = self._begin("post", key, event)
            with suppress(OutcomeUnknown):
                await self._client[Target(key)].schedule(event, id=id, headers=number, **when)
                attempt.is_written = self.is_answered = True
                return
            await asyncio.sleep(_SECONDS_BEFORE_SENDING_AGAIN)

    async def post(self, key, event, id=None, **headers):
        attempt, number = self._begin("post", key, event)
        try:
            await self._client[Target(key)].post(event, id=id, headers=headers | number)
        except OutcomeUnknown:
            return
        attempt.is_written = self.is_answered = True

    async def post_foreign(self, key, event, id=None, *, spoil=None, fault=None, **headers):
        """Half of these go to any partition. `spoil` makes another key and value of the record's."""
        attempt, number = self._begin("foreign", key, event, fault)
        record = key.encode(), _structured(event, id, number | headers)
        try:
            await self.foreign.post(self._partition_for(key), *(spoil(*record) if spoil else record))
        except LogError:
            return
        attempt.is_written = self.is_answered = True

    async def abort(self, key, event):
        _, number = self._begin("abort", key, event)
        await self.foreign.abort(self._partition_for(key), key.encode(), _structured(event, None, number))

    async def deliver(self, key, event, id, **headers):
        """In a way that chance picks."""
        match self.random.randrange(10):
            case 0 | 1 | 2 | 3:
                await self.insist(key, event, id, **headers)
            case 4:
                await asyncio.gather(self.post(key, event, id, **headers), self.insist(key, event, id, **headers))
            case 5:
                await self.send(key, event, id, **headers)
                await asyncio.sleep(self.random.random() / 4)
                await self.post_foreign(key, event, id, **headers)
                await self.insist(key, event, id, **headers)
            case 6:
                await self.send(key, event, **headers)
            case 7:
                await self.post(key, event, **headers)
            case _:
                await self.post_foreign(key, event, self.random.choice([id, None]), **headers)

    def _begin(self, way, key, event, fault=None):
        self._told.append(attempt := Attempt(self.number, way, key, event.__markers__.name, fault))
        return attempt, {"attempt": str(len(self._told) - 1)}

    def _partition_for(self, key):
        partitions = self.foreign.partitions
        return self.random.choice([home_of(key.encode(), partitions), self.random.randrange(partitions)])


def _structured(event, id, attributes):
    envelope = {**attributes, "type": event.__markers__.name, "id": id, "data": event.model_dump(mode="json")}
    return json.dumps(envelope, separators=(",", ":")).encode()
