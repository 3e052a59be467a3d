"""Asks the registry in the background, and remembers its answers."""

import asyncio
import logging
from concurrent.futures import Future
from dataclasses import dataclass
from threading import Thread

from stateflows_es.contracts.registry import Registry, Unreachable
from stateflows_es.runtime.payloads import NotYet
from stateflows_es.wire.avro_types import BadSchema, EventSchema

logger = logging.getLogger("stateflows")

_REQUESTS_AT_ONCE = 8
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
# Long enough for the events that waited to hear it. An id that is unknown now may be registered next.
_REFUSAL_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class _Setback:
    cause: str
    pause: float


class Lookups:
    """An attempt is made only for an event that waits, and each attempt's end cues those to ask again."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._schemas: dict[int, EventSchema] = {}
        self._refusals: dict[int, str] = {}
        self._setbacks: dict[int, _Setback] = {}
        self._attempts: dict[int, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    def schema(self, schema_id: int) -> EventSchema:
        """Raises `NotYet` or `BadSchema`."""
        if (schema := self._schemas.get(schema_id)) is not None:
            return schema
        if schema_id in self._refusals:
            raise BadSchema(self._refusals[schema_id])
        setback = self._setbacks.get(schema_id)
        if (attempt := self._attempts.get(schema_id)) is None or attempt.done():
            attempt = self._attempts[schema_id] = asyncio.create_task(self._attempt(schema_id, setback))
        raise NotYet(
            self.describe(schema_id) + (f", which is unreachable: {setback.cause}" if setback else ""), attempt
        )

    def describe(self, schema_id: int) -> str:
        return f"the schema {schema_id} of the registry {self._registry.url}"

    async def aclose(self) -> None:
        attempts = list(self._attempts.values())
        for attempt in attempts:
            attempt.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)

    async def _attempt(self, schema_id: int, before: _Setback | None) -> None:
        await asyncio.sleep(before.pause if before else 0)
        self._setbacks.pop(schema_id, None)
        try:
            async with self._slots:
                self._schemas[schema_id] = await self._fetch(schema_id)
        except BadSchema as error:
            self._refusals[schema_id] = str(error)
            asyncio.get_running_loop().call_later(_REFUSAL_SECONDS, self._refusals.pop, schema_id, None)
        except Unreachable as error:
            pause = min(before.pause * 2, _LONGEST_PAUSE) if before else _FIRST_PAUSE
            self._setbacks[schema_id] = _Setback(str(error), pause)
            if before is None or before.cause != str(error):
                logger.warning("events wait for %s, which is unreachable: %s", self.describe(schema_id), error)
        else:
            if before is not None:
                logger.info("%s has arrived, and its events go on", self.describe(schema_id))
        del self._attempts[schema_id]

    async def _fetch(self, schema_id: int) -> EventSchema:
        """In a thread that neither the loop nor the process waits for when it ends."""
        result: Future[EventSchema] = Future()
        result.set_running_or_notify_cancel()

        def work() -> None:
            try:
                result.set_result(self._registry.fetch(schema_id))
            except (BadSchema, Unreachable) as error:
                result.set_exception(error)
            except Exception as error:
                result.set_exception(Unreachable(f"the request has failed with {type(error).__name__}"))

        Thread(target=work, name="stateflows-registry", daemon=True).start()
        try:
            # A socket's timeout alone would let an answer trickle for ever.
            return await asyncio.wait_for(asyncio.wrap_future(result), self._registry.timeout)
        except TimeoutError:
            raise Unreachable("timed out") from None
