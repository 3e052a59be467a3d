"""Members with instance ids. No session expires within a test's time, so whatever happens here happens without that."""

import asyncio
import itertools
import subprocess

import pytest
from aiokafka import errors
from aiokafka.protocol.group import HeartbeatRequest, SyncGroupRequest

from stateflows_es.kafka import membership
from stateflows_es.kafka.group import KafkaGroup, meet_workers
from stateflows_es.kafka.leaving import LeaveRequest
from stateflows_es.kafka.member import count_workers
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.offers import Offer
from stateflows_es.settings import Settings
from tests.support.stage import REPOSITORY
from tests.support.waiting import until

OLD, NEW = Offer({"Order": (1,)}, {"Order": 1}), Offer({"Order": (1, 2)}, {"Order": 2})


class Members:
    def __init__(self, log, layout, monkeypatch):
        self._log, self._layout, self._monkeypatch = log, layout, monkeypatch
        self.alive = []

    def join(self, instance_id, offer=OLD, session_timeout=600):
        settings = Settings.read(instance_id=instance_id).model_copy(update={"session_timeout": session_timeout})
        self.alive.append(KafkaGroup(settings, self._layout, offer))
        return self.alive[-1]

    async def pair(self):
        first = self.join("a")
        await first.next_assignment()
        second = self.join("b")
        await asyncio.gather(first.next_assignment(), second.next_assignment())
        return first, second

    async def stop(self, group):
        self.alive.remove(group)
        await group.leave()

    async def kill(self, group):
        """To the broker, a killed process is one that hangs up without leaving."""
        self._monkeypatch.setattr(group._member, "_leave", lambda: asyncio.sleep(0))
        await self.stop(group)

    def visit(self, instance_id):
        return meet_workers(Settings.read(instance_id=instance_id, session_timeout=600), self._layout)

    async def counts(self, count):
        return await count_workers(self._log.connection, self._log.prefix) == count


class Hold:
    """Like a new coordinator that has missed that its log is replicated: it acts, and answers only after a write."""

    def __init__(self, monkeypatch, error):
        self.is_on, self.count = True, 0
        ask = membership.Member._ask

        async def ask_and_hold(member, request):
            response = await ask(member, request)
            if isinstance(request, SyncGroupRequest):
                self.is_on = False
            elif self.is_on and isinstance(request, HeartbeatRequest | LeaveRequest):
                self.count += 1
                await asyncio.sleep(0.1)
                raise error
            return response

        monkeypatch.setattr(membership.Member, "_ask", ask_and_hold)


@pytest.fixture
async def members(bare_stage, monkeypatch):
    monkeypatch.setattr(membership, "_HEARTBEAT_PERIOD", 0.02)
    layout = await bare_stage.create(partitions=4)
    async with bare_stage.log() as log:
        members = Members(log, layout, monkeypatch)
        yield members
        for group in members.alive:
            await group.leave()


async def test_a_killed_member_gets_its_share_back_with_no_rebalance_be_it_the_leader_or_not(members):
    for name, group in zip("ab", await members.pair(), strict=True):
        had, others = await group.confirmed(), [other for other in members.alive if other is not group]
        await members.kill(group)
        back = members.join(name)
        assert (await back.next_assignment()).partitions == had.partitions and len(had.partitions) == 2
        await asyncio.gather(*(each.confirmed() for each in members.alive))
        assert all(other._news.empty() for other in others)


async def test_the_group_learns_the_offer_of_each_member_that_comes_back_with_other_code(members):
    first, second = await members.pair()
    shares = [(await each.confirmed()).partitions for each in (first, second)]
    await members.kill(first)
    first = members.join("a", NEW)
    told = await asyncio.gather(first.next_assignment(), second.next_assignment())
    assert all(OLD in each.offers and NEW in each.offers for each in told)

    # Its new offer is in the roster already, and the old one must still go.
    await members.kill(second)
    told = await asyncio.gather(first.next_assignment(), members.join("b", NEW).next_assignment())
    assert [(each.partitions, each.offers) for each in told] == [(share, (NEW,)) for share in shares]


async def test_one_that_stops_hands_its_share_over_and_gets_the_same_back(members):
    first, second = await members.pair()
    had = (await first.confirmed()).partitions
    await members.stop(first)
    assert (await second.next_assignment()).partitions == {0, 1, 2, 3}
    assert (await members.join("a").next_assignment()).partitions == had == {0, 1}


async def test_one_that_stops_just_as_its_coordinator_has_gone_finds_the_next_and_leaves(members, monkeypatch):
    group = members.join("a")
    await group.next_assignment()
    leave = group._member._leave

    async def leave_after_a_move():
        if group._member._coordinator is not None:
            group._member._coordinator += 1  # a broker that is not in the cluster
        await leave()

    monkeypatch.setattr(group._member, "_leave", leave_after_a_move)
    monkeypatch.setattr(membership, "_LEAVE_TIMEOUT", 60)
    await members.stop(group)
    assert await members.counts(0)


@pytest.mark.parametrize("error", [errors.RequestTimedOutError, errors.CoordinatorNotAvailableError])
async def test_members_make_a_coordinator_that_holds_its_answers_write_and_keep_their_shares(
    members, monkeypatch, error
):
    pair = await members.pair()
    had = [await each.confirmed() for each in pair]
    monkeypatch.setattr(membership, "_LONGEST_HOLD", 0.25)
    hold = Hold(monkeypatch, error)
    told = await asyncio.gather(*(each.next_assignment() for each in pair))
    assert hold.count and [await each.confirmed() for each in pair] == told
    assert [(each.partitions, each.epoch) for each in told] == [(each.partitions, each.epoch) for each in had]


async def test_a_visit_gets_past_a_coordinator_that_holds_its_answers(members, monkeypatch):
    dead = members.join("a")
    await dead.next_assignment()
    await members.kill(dead)
    monkeypatch.setattr(membership, "_LONGEST_HOLD", 0.25)
    hold = Hold(monkeypatch, errors.RequestTimedOutError)
    assert await members.visit("a") == () and hold.count


@pytest.mark.parametrize(("error", "longest"), [(errors.RequestTimedOutError, 60), (errors.NodeNotReadyError, 0.25)])
async def test_neither_a_short_hold_nor_a_coordinator_out_of_reach_makes_a_rebalance(
    members, monkeypatch, error, longest
):
    group = members.join("a")
    had = await group.next_assignment()
    monkeypatch.setattr(membership, "_LONGEST_HOLD", longest)
    hold = Hold(monkeypatch, error)
    await until(lambda: hold.count > 4 or not hold.is_on)
    hold.is_on = False
    assert await group.confirmed() == had and group._news.empty()


@pytest.mark.parametrize("failing", ["every other heartbeat", "lookups"])
async def test_neither_scattered_holds_nor_failed_lookups_add_up_to_a_rebalance(members, monkeypatch, failing):
    group = members.join("a")
    had = await group.next_assignment()
    member, failures = group._member, []
    ask, will_fail = member._ask, itertools.cycle([True, failing == "lookups"])

    async def fail_ten_times(request):
        if len(failures) == 10 or not next(will_fail):
            return await ask(request)
        if failing == "lookups":
            member._coordinator = None
        await asyncio.sleep(0.2)
        failures.append(request)
        raise errors.RequestTimedOutError

    monkeypatch.setattr(membership, "_LONGEST_HOLD", 1.8)
    monkeypatch.setattr(member, "_ask", fail_ten_times)
    await until(lambda: len(failures) == 10)
    assert await group.confirmed() == had and group._news.empty()


async def test_a_visit_to_a_group_that_never_was_meets_nobody(members):
    assert await members.visit("a") == ()


async def test_of_two_members_with_one_id_the_earlier_stops_and_leaves_the_later_alone(members):
    earlier = members.join("a")
    await earlier.next_assignment()
    later = members.join("a")
    assert (await later.next_assignment()).partitions == {0, 1, 2, 3}
    with pytest.raises(StateflowsError, match=r"another worker .* instance id, a\. Give each .*STATEFLOWS_INSTANCE_ID"):
        await earlier.next_assignment()
    await members.stop(earlier)
    assert (await later.confirmed()).partitions == {0, 1, 2, 3} and later._news.empty()
    assert await members.counts(1)


async def test_a_visit_neither_waits_for_its_dead_predecessor_nor_meets_it(members):
    first, _ = await members.pair()
    await members.kill(first)
    dying = members.join("a", NEW)
    had = (await dying.next_assignment()).partitions
    await members.kill(dying)
    assert await members.visit("a") == (OLD,)
    assert await members.counts(1)
    assert (await members.join("a").next_assignment()).partitions == had


@pytest.mark.parametrize("instance_id", ["b", None])
async def test_one_that_is_stopped_while_its_join_waits_leaves_no_ghost(members, instance_id):
    dead = members.join("a")
    await dead.next_assignment()
    await members.kill(dead)
    joining = members.join(instance_id)
    await until(lambda: members.counts(2))
    await members.stop(joining)
    assert await members.counts(1)


async def test_a_session_timeout_that_the_brokers_refuse_is_named(members):
    group = members.join("a", session_timeout=0.5)
    with pytest.raises(StateflowsError, match=r"does not let this worker join .* Set STATEFLOWS_SESSION_TIMEOUT"):
        await group.next_assignment()


async def test_one_that_was_dropped_from_the_group_joins_again_and_takes_over_afresh(members):
    group = members.join("a")
    before = await group.next_assignment()
    await members.visit("a")
    after = await group.next_assignment()
    assert after.partitions == before.partitions and after.epoch != before.epoch


@pytest.mark.acceptance
async def test_a_worker_on_the_older_aiokafka_is_told_of_a_rival_too(members):
    command = [REPOSITORY / ".venv-faust" / "bin" / "python", "-m", "stateflows_es", "worker", "--instance-id", "a"]
    with subprocess.Popen(command, cwd=REPOSITORY, stderr=subprocess.PIPE, text=True) as worker:
        try:
            await asyncio.to_thread(any, ("assigned partitions" in line for line in worker.stderr))
            await members.join("a").next_assignment()
            said = await asyncio.to_thread(worker.stderr.read)
            assert worker.wait(60) == 1 and "error: another worker has joined the group" in said
        finally:
            worker.kill()


async def test_only_what_comes_from_a_live_member_is_handed_over(members):
    first, second = await members.pair()
    assert [(await each.confirmed()).handed_over for each in (first, second)] == [set(), {2, 3}]
    await members.kill(second)
    back = members.join("b")
    assert (await back.next_assignment()).handed_over == set()
    await members.stop(back)
    assert (await first.next_assignment()).handed_over == set()
