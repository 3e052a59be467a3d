"""A member of the workers' consumer group: it joins, beats and copies offsets, and never reads a record."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import msgspec
from aiokafka import errors
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, SyncGroupRequest
from msgspec.structs import replace

from stateflows_es.kafka.assignor import Claim, Needs, Roster, share_out
from stateflows_es.kafka.connection import PATIENCE, Connection, explain, raise_for
from stateflows_es.kafka.leaving import LeaveRequest
from stateflows_es.kafka.member import claim_in, group_of
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.offers import Offer
from stateflows_es.model.topics import INPUTS, Layout, Place
from stateflows_es.runtime.pace import Signal
from stateflows_es.runtime.ports import Assignment
from stateflows_es.settings import Settings

logger = logging.getLogger("stateflows")

# A member hears of a rebalance only at its next beat, and the partitions of one that has left wait for that.
_HEARTBEAT_PERIOD = 0.25
_BACKOFF = 0.1
_LEAVE_TIMEOUT = 2.0
# A new coordinator can miss that its log is replicated, and then holds every answer until it next writes. This is
# longer than Kafka takes to fence a dead broker, since answers wait for its replica too.
_LONGEST_HOLD = 16.0
_HELD = errors.RequestTimedOutError, errors.CoordinatorNotAvailableError
# aiokafka 0.14 has no name for it.
_FENCED_INSTANCE_ID = 82
_REFUSALS = {
    errors.GroupAuthorizationFailedError: "",  # its explanation has the advice
    errors.InconsistentGroupProtocolError: ". Another program uses that group: stop it, or set STATEFLOWS_PREFIX",
    errors.InvalidSessionTimeoutError: ". Set STATEFLOWS_SESSION_TIMEOUT within the brokers' limits for a group",
}


class Member:
    def __init__(
        self, layout: Layout, settings: Settings, offer: Offer | None, on_assignment: Callable[[Assignment], object]
    ) -> None:
        """With no offer it is a visitor, which leaves the instance id to the worker that it comes before."""
        self._layout = layout
        self._group = group_of(layout.prefix)
        self._topics = [topic.under(layout.prefix) for topic in INPUTS]
        self._session_ms = round(settings.session_timeout * 1000)
        self._on_assignment = on_assignment
        self._id = ""
        self._claim = Claim(offer=offer, instance_id=settings.instance_id if offer else None)
        self._predecessor = None if offer else settings.instance_id
        self._roster = Roster()
        self._found: set[tuple[int, str]] = set()
        """What events on its partitions wait for."""
        self._epoch = 0
        self._joined = False
        self._coordinator: int | None = None
        self._nudge = Signal()
        self._confirmations: list[Future[Assignment]] = []
        self._positions: dict[Place, int] = {}
        self._copied: dict[Place, int] = {}

    def confirm(self, answer: Future[Assignment]) -> None:
        self._confirmations.append(answer)
        self._nudge.set()

    def report(self, positions: Mapping[Place, int]) -> None:
        self._positions.update(positions)

    def ask_for(self, partition: int, ability: str) -> None:
        if (partition, ability) not in self._found:
            self._found.add((partition, ability))
            self._nudge.set()

    async def run(self, connection: Connection) -> None:
        """Until cancelled, and then leaves the group."""
        self._connection = connection
        try:
            await self._stay()
        finally:
            with suppress(errors.KafkaError, StateflowsError, TimeoutError):
                async with asyncio.timeout(_LEAVE_TIMEOUT):
                    await connection.persist("a request to leave the group", self._leave)

    async def _leave(self) -> None:
        with suppress(errors.KafkaError):
            await self._copy_offsets()
        try:
            raise_for((await self._ask(LeaveRequest(self._group, self._id, self._claim.instance_id))).error_code)
        finally:
            self._coordinator = None  # which may have moved, if there is another attempt

    async def _stay(self) -> None:
        time = asyncio.get_running_loop().time
        last_heard, held = time(), 0.0
        while True:
            began = time()
            try:
                await self._dismiss_predecessor()
                if not self._joined or self._has_news():
                    await self._join()
                await self._beat()
                await self._copy_offsets()
                last_heard, held = time(), 0.0
                await self._nudge.wait(min(_HEARTBEAT_PERIOD, self._session_ms / 4000))
            except (errors.RebalanceInProgressError, errors.IllegalGenerationError, errors.UnknownMemberIdError):
                # The member id is kept: only a join tells whether it has expired, or another has the instance id.
                self._joined = False
            except tuple(_REFUSALS) as error:
                refusal = f"Kafka does not let this worker join the group {self._group}: {explain(error)}"
                raise StateflowsError(refusal + _REFUSALS[type(error)]) from None
            except errors.KafkaError as error:
                if self._coordinator is not None and isinstance(error, _HELD):
                    held += time() - began
                if held > _LONGEST_HOLD:
                    # A rebalance makes it write. A dismissal that it holds has had its effect.
                    self._joined, self._predecessor, held = False, None, 0.0
                self._coordinator = None
                if time() - last_heard > PATIENCE:
                    logger.warning("still trying to reach the coordinator of %s: %s", self._group, explain(error))
                    last_heard = time()
                await asyncio.sleep(_BACKOFF)

    async def _ask(self, request: Any) -> Any:
        if self._coordinator is None:
            self._coordinator = await self._connection.find_coordinator(self._group)
        client = self._connection.client
        if isinstance(request, JoinGroupRequest | SyncGroupRequest):
            # These are answered only when every member has come, or has been given up on.
            return await client.send_slow(self._coordinator, request, self._session_ms / 1000 + PATIENCE)
        return await client.send(self._coordinator, request)

    async def _dismiss_predecessor(self) -> None:
        """A visit is a rebalance, which would wait for the session of the killed worker with this id to expire."""
        if self._predecessor:
            raise_for((await self._ask(LeaveRequest(self._group, "", self._predecessor))).error_code)
            self._predecessor = None

    def _has_news(self) -> bool:
        """Whether another member has what a partition needs, and the group has yet to learn of that need."""
        known = self._roster.needs.found
        untold = {ability for number, ability in self._found if ability not in known.get(number, ())}
        return bool(untold) and any(untold & offer.abilities for offer in self._roster.offers)

    def _needs(self) -> Needs:
        found = dict(self._roster.needs.found)
        for number, ability in self._found:
            found[number] = found.get(number, frozenset()) | {ability}
        return replace(self._roster.needs, found=found)

    async def _join(self) -> None:
        self._joined = False
        is_first = self._claim.generation < 0
        await self._take_share()
        # In a dead member's place it gets that one's share with no rebalance. Joining again makes one.
        if is_first and self._claim.instance_id and not self._roster.is_made_for(self._claim.offer):
            await self._take_share()
        self._joined, self._positions, self._copied = True, {}, {}
        self._on_assignment(self._assignment)

    async def _take_share(self) -> None:
        joined = await self._enter()
        shares = self._share_out(joined.members) if joined.leader_id == self._id else []
        request = SyncGroupRequest(self._group, joined.generation_id, self._id, self._claim.instance_id, shares)
        synced = await self._ask(request)
        self._raise_for(synced.error_code)

        share = ConsumerProtocolMemberAssignment.decode(synced.member_assignment)
        assigned = tuple({place.partition for place in share.partitions()})
        if joined.generation_id - self._claim.generation not in (0, 1):
            self._epoch += 1
        self._roster = msgspec.json.decode(share.user_data, type=Roster)
        self._claim = replace(self._claim, generation=joined.generation_id, partitions=assigned)
        self._found = {(number, ability) for number, ability in self._found if number in assigned}

    async def _enter(self) -> Any:
        claim = replace(self._claim, needs=self._needs(), last_shares=self._roster.last_shares)
        metadata = ConsumerProtocolMemberMetadata(0, self._topics, msgspec.json.encode(claim))
        protocols, timeout = [("stateflows", metadata.encode())], self._session_ms
        while True:
            request = JoinGroupRequest(
                self._group, timeout, timeout, self._id, claim.instance_id, "consumer", protocols
            )
            joined = await self._ask(request)
            if joined.error_code == errors.UnknownMemberIdError.errno:
                self._id = ""
            elif joined.error_code == errors.MemberIdRequired.errno:
                self._id = joined.member_id
            else:
                self._raise_for(joined.error_code)
                self._id = joined.member_id
                return joined

    def _raise_for(self, error_code: int) -> None:
        if error_code == _FENCED_INSTANCE_ID:
            instance_id = self._claim.instance_id
            self._claim = replace(self._claim, instance_id=None)  # or leaving could remove the other
            raise StateflowsError(
                f"another worker has joined the group {self._group} with this one's instance id, {instance_id}. "
                "Give each worker a STATEFLOWS_INSTANCE_ID of its own"
            )
        raise_for(error_code)

    def _share_out(self, members: list[tuple[Any, ...]]) -> list[tuple[str, bytes]]:
        claims = {member: claim_in(metadata) for member, *_, metadata in members}
        return [(member, self._encode(*told)) for member, told in share_out(claims, self._layout.partitions).items()]

    def _encode(self, share: list[int], roster: Roster) -> bytes:
        places = [(topic, share) for topic in self._topics]
        return bytes(ConsumerProtocolMemberAssignment(0, places, msgspec.json.encode(roster)).encode())

    @property
    def _assignment(self) -> Assignment:
        handed_over = self._roster.handed_over.get(self._id, frozenset())
        return Assignment(frozenset(self._claim.partitions), self._epoch, self._roster.offers, handed_over)

    async def _beat(self) -> None:
        asked_before = len(self._confirmations)
        raise_for((await self._ask(HeartbeatRequest(self._group, self._claim.generation, self._id))).error_code)
        for answer in self._confirmations[:asked_before]:
            if answer.set_running_or_notify_cancel():
                answer.set_result(self._assignment)
        del self._confirmations[:asked_before]

    async def _copy_offsets(self) -> None:
        moved = {
            place: offset
            for place, offset in self._positions.items()
            if self._copied.get(place) != offset and place[1] % self._layout.partitions in self._claim.partitions
        }
        topics = [
            (
                topic.under(self._layout.prefix),
                [(place[1], offset, "") for place, offset in moved.items() if place[0] == topic],
            )
            for topic in {place[0] for place in moved}
        ]
        if topics:
            response = await self._ask(OffsetCommitRequest(self._group, self._claim.generation, self._id, -1, topics))
            # A refusal is left for the next heartbeat to explain.
            if not any(error_code for _, results in response.topics for _, error_code in results):
                self._copied |= moved
