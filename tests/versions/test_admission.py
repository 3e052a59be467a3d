"""When a worker refuses to start."""

import pytest
from pydantic import BaseModel

from stateflows_es import Activity, DefinitionError, Event, StateMachine, Status
from stateflows_es.model import events
from stateflows_es.model.outcome import Instance
from stateflows_es.runtime import instances
from stateflows_es.runtime.versions import offer_of
from stateflows_es.testing.cache import MemoryCache
from stateflows_es.versions.admission import admit
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.catalog import Catalog
from stateflows_es.wire.stored import encode_instance
from tests.versions.support import (
    HOUR,
    Diary,
    Proceed,
    Remark,
    Retreat,
    hosting,
    note_remark,
    order,
    shop,
    simple,
    stored,
)

ONE = order()["1"]


class Longer(Diary):
    rating: int = 0


class Numbered(BaseModel):
    notes: list[int] = []


class StrictRemark(Event, name="Remark"):
    text: str
    author: str


def chart(data=Diary, inner="Inner", nested=True, event=Remark, state_data=Diary, extra=None):
    machine = order(data=data)
    outer = machine.state("Outer", initial=True, data=state_data)
    outer.state("First", initial=True)
    (outer if nested else machine).state(inner)
    outer.on(event, do=note_remark)
    if extra:
        extra(machine, outer)
    return machine


def first_substate(machine, outer):
    outer._regions[0]._vertices[0].state("Deeper", initial=True)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"inner": "Renamed"}, "the state Inner is gone"),
        ({"nested": False}, "the state Inner has moved from Outer to the top level"),
        ({"extra": first_substate}, "the state First has a new region"),
        ({"data": Numbered}, r"data.notes\[\] was string and is now integer"),
        ({"data": None}, "data was object and is now null"),
        ({"state_data": None}, "the state Outer no longer has data"),
        ({"state_data": Numbered}, r"Outer's data.notes\[\] was string"),
        ({"event": StrictRemark}, "the event Remark.author is new and has no default"),
        ({"event": Proceed}, "the event Remark is no longer taken"),
    ],
)
async def test_an_incompatible_change_is_named_and_the_old_code_goes_on(change, named):
    async with hosting(chart()) as host:
        with pytest.raises(DefinitionError, match=f"(?s)StateMachine/Order v1: {named}.*versions accept"):
            await host.restart(shop(chart(**change)))
        assert (await host.client[ONE].send(Remark())).status is Status.CONSUMED
        await host.restart(shop(chart(**change)), accept=True)


async def test_a_timer_and_an_embedded_behavior_count():
    def build(timed=True, hosts=True):
        machine, child = simple(), StateMachine("Packer")
        child.state("Busy", initial=True)
        if timed:
            machine.only.after(HOUR, to=machine.only)
        if hosts:
            machine.only.embed(child)
        return machine

    async with hosting(build()) as host:
        await host.client[ONE].initialize()
        with pytest.raises(DefinitionError, match=r"the timer 'Open.after -> Open' is gone"):
            await host.restart(shop(build(timed=False)))
        with pytest.raises(DefinitionError, match=r"Order.Open v1 has 1 instance.*Put it back into version 1"):
            await host.restart(shop(build(hosts=False)))


async def test_a_second_timer_with_the_same_target_renames_the_first_and_the_refusal_shows_that():
    def build(*hours):
        machine = simple()
        for count in hours:
            machine.only.after(count * HOUR, to=machine.only)
        return machine

    gained = "its state has gained 'Open.after 1h -> Open' and 'Open.after 2h -> Open'"
    async with hosting(build(1)) as host:
        with pytest.raises(DefinitionError, match=f"'Open.after -> Open' is gone or renamed.*{gained}"):
            await host.restart(shop(build(1, 2)))


async def test_an_activitys_nodes_and_flows_count():
    def build(name, joined=True):
        activity = Activity("Depot")
        first, second = activity.accept(Proceed, name=name), activity.accept(Retreat)
        if joined:
            first.then(second)
        return shop(activity)

    async with hosting(*build("Gate")._behaviors) as host:
        for app, named in (build("Door"), "node Gate"), (build("Gate", joined=False), "flow Gate then accept Retreat"):
            with pytest.raises(DefinitionError, match=f"Activity/Depot v1: the {named} is gone\nKeep"):
                await host.restart(app)


async def test_compatible_changes_start_and_going_back_must_not_lose_what_they_store():
    def more(machine, outer):
        outer.on(Proceed, to=machine.state("Added"))

    async with hosting(chart()) as host:
        await host.client[ONE].send(Remark(text="a"))
        await host.restart(shop(chart(data=Longer, extra=more)))
        assert host.data(ONE) == Longer(notes=["a"])
        with pytest.raises(DefinitionError, match=r"(?s)the state Added is gone.*data.rating is gone"):
            await host.restart(shop(chart()))


async def test_b_46_earlier_code_may_come_back_and_an_event_that_it_lacks_waits(monkeypatch):
    class Novelty(Event): ...

    def newer():
        return shop(chart(extra=lambda _, outer: outer.on(Novelty, do=lambda ctx, _: ctx.data.notes.append("new"))))

    async with hosting(chart()) as host:
        await host.restart(newer())
        await host.restart(shop(chart()))
        monkeypatch.delitem(events._defined, "Novelty")  # as in a process that has never imported it
        told = await host.client[ONE].send(Novelty())
        await host.client[ONE].post(Novelty())
        await host.client[ONE].post(Remark(text="behind"))
        await host.post_raw(order()["2"].key, '{"type": "Misspelt"}')
        await host.settle()
        need = "it needs a worker that has StateMachine/Order with the event Novelty"
        assert (told.status, told.errors[0].message) == (Status.UNDELIVERED, need)
        assert (await host.client[ONE].status()).waiting.reason == need
        await host.restart(newer())
        assert host.data(ONE).notes == ["new", "behind"]
        assert sorted(letter.type for letter in host.dead_letters()) == ["Misspelt", "Novelty"]


async def test_a_version_cannot_be_removed_or_rolled_back_while_instances_are_on_it():
    v1, v2 = simple(), simple(2)
    v2.migrate(v1)
    async with hosting(v1) as host:
        for name in "123":
            await host.client[v1[name]].initialize()
        await host.client[v1["2"]].finalize()
        await host.client[v1["3"]].reset()
        await host.restart(shop(v1, v2))
        advice = "run `stateflows migrate --behavior StateMachine/Order --version 1 --to 2`"
        with pytest.raises(
            DefinitionError, match=rf"v1 has 2 instances \(1 finalized\), such as .*Order/[12]\..*{advice}"
        ):
            await host.restart(shop(v2))
        with pytest.raises(DefinitionError, match="Put the behavior back"):
            await host.restart(shop())
        await host.migrate(v2)
        with pytest.raises(DefinitionError, match="v2 has 2 instances"):
            await host.restart(shop(v1))
        await host.restart(shop(v2))
        assert stored(host, ONE).version == 2


class Deployment:
    """A catalog and one partition, which counts how often it is read."""

    def __init__(self, *pinned):
        self.catalog, self.cache, self.scans = Catalog(), MemoryCache(), 0
        records = {instances.TABLE + key: encode_instance(Instance(version=version)) for key, version in pinned}
        self.cache.write(records, None)

    async def start(self, app, *running):
        async def live():
            return [offer_of(other._pipelines) for other in running]

        async def partitions():
            self.scans += 1
            yield self.cache

        amendments, offer = await admit(app, self.catalog, live, partitions)
        for amendment in amendments:
            self.catalog.note(*amendment)
        return offer


def having(*versions, **options):
    return shop(*map(simple, versions), **options)


@pytest.mark.parametrize("kept", [1, 2], ids=["rolled back", "removed"])
async def test_the_partitions_are_read_once_for_each_version_that_goes(kept):
    deployment = Deployment((ONE.key, kept))
    for app in having(1), having(1, 2), having(1, 2):
        await deployment.start(app)
    assert deployment.scans == 0
    for app in having(kept), having(kept), having(1, 2), having(kept):
        await deployment.start(app)
    assert deployment.scans == 2


async def test_old_code_starts_beside_workers_with_a_newer_version_but_not_after_them():
    deployment = Deployment((ONE.key, 2))
    await deployment.start(having(1, 2))
    assert (await deployment.start(having(1), having(1, 2))).lacks == ("StateMachine/Order v2",)
    assert deployment.scans == 0
    with pytest.raises(DefinitionError, match="v2 has 1 instance, such as"):
        await deployment.start(having(1), having(1))


@pytest.mark.parametrize(
    ("own", "running", "cause"),
    [
        (2, lambda: having(1, 2), "v1 has 1 instance"),
        (2, lambda: having(1), "they start new instances on StateMachine/Order v1"),
        (2, lambda: having(1, 2, start_on={"Order": 1}), "they start new instances on StateMachine/Order v1"),
        (1, lambda: having(2), "one has StateMachine/Order v2, and no version of it that this code has"),
    ],
)
async def test_running_workers_are_no_excuse_for_these(own, running, cause):
    deployment = Deployment((ONE.key, 1))
    await deployment.start(having(1, 2))
    with pytest.raises(DefinitionError, match=cause):
        await deployment.start(having(own), running())


async def test_a_child_that_only_the_removed_version_has_counts_although_others_still_run_it():
    v1, child = simple(), StateMachine("Packer")
    child.state("Busy", initial=True)
    v1.only.embed(child)
    deployment, both = Deployment((v1.child(v1.only)["1"].key, 1)), shop(v1, simple(2))
    await deployment.start(both)
    with pytest.raises(
        DefinitionError, match=r"Order.Open v1 has 1 instance.*--behavior StateMachine/Order --version 1"
    ):
        await deployment.start(having(2), both)


async def test_a_definition_in_a_newer_format_is_not_taken_for_a_missing_one():
    deployment = Deployment()
    deployment.catalog.note(b"definition/StateMachine/Order/1", b"\xc3\x01" + bytes(9))
    with pytest.raises(UnknownFormat, match=r"cannot read StateMachine/Order v1 in the catalog: .*a newer release"):
        await deployment.start(having(1))
