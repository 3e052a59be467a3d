"""Rules that hold for all four kinds, on each of them."""

import pytest

from stateflows_es import Action, Activity, App, DefinitionError, Entity, StateMachine, Status
from stateflows_es.model import events
from stateflows_es.model.fields import FieldStateRequest, ProjectionRequest
from tests.hosted.support import Act, Desk, Note, Noted, Notes, note, stored, texts
from tests.kinds.support import Stock, host_of, shelves


def machine(**options):
    made = StateMachine("Subject", data=Notes, **options)
    made.state("Open", initial=True).on(Note, do=lambda ctx, event: note(ctx, event.text))
    return made


def activity(**options):
    made = Activity("Subject", data=Notes, **options)
    made.accept(Note, do=lambda ctx, event: note(ctx, event.text))
    return made


def entity(**options):
    made = Entity("Subject", data=Notes, **options)
    made.mutation(Note, do=lambda data, event: data.texts.append(event.text))
    return made


def action(**options):
    made = Action("Subject", data=Notes, **options)
    made.run(lambda ctx, event: note(ctx, getattr(event, "text", type(event).__name__)))
    return made


EVERY_KIND = pytest.mark.parametrize("kind", [machine, activity, entity, action])


@pytest.mark.parametrize("kind", [machine, entity, action])
async def test_b_8_ac_44_ac_50_only_an_activity_takes_stream_input_or_a_checkpoint(kind):
    subject = kind()
    async with host_of(subject) as host:
        handle = host.client[subject["1"]]
        await handle.send(Note(text="first"))
        results = [await handle.input([1], stream=True), await handle.checkpoint()]
        assert [result.status for result in results] == [Status.REJECTED] * 2
        assert host.data(subject["1"]).texts == ["first"]


@EVERY_KIND
async def test_b_8_a_forced_reset_runs_the_event_on_blank_data_and_keeps_the_receipts(kind):
    subject = kind()
    async with host_of(subject) as host:
        handle = host.client[subject["1"]]
        await handle.send(Note(text="old"), id="old")
        await handle.send(Note(text="new"), headers={"flags": "ForcedReset"})
        assert (await handle.send(Note(text="old"), id="old")).status is Status.DUPLICATED
        assert host.data(subject["1"]).texts == ["new"]


@EVERY_KIND
@pytest.mark.parametrize(
    ("mode", "version"), [("Full", 2), ("KeepSubscriptions", 2), ("KeepVersionAndSubscriptions", 1)]
)
async def test_b_15_b_44_each_mode_of_reset_clears_the_data_keeps_receipts_and_decides_the_version(kind, mode, version):
    old = kind()
    async with host_of(old) as host:
        handle = host.client[old["1"]]
        await handle.send(Note(text="old"), id="old")
        await host.restart(App("kinds", [old, kind(version=2)]))
        assert (await handle.status()).version == 1
        assert (await handle.reset(mode)).status is Status.CONSUMED
        assert (await handle.status()).status == "NotInitialized"
        assert (await handle.send(Note(text="old"), id="old")).status is Status.DUPLICATED
        await handle.send(Note(text="new"))
        assert ((await handle.status()).version, host.data(old["1"]).texts) == (version, ["new"])


@EVERY_KIND
async def test_b_44_new_instances_start_on_the_version_that_start_on_names(kind):
    old, new = kind(), kind(version=2)
    async with host_of(App("kinds", [old, new], start_on={"Subject": 1})) as host:
        await host.client[old["held back"]].send(Note())
        await host.restart(App("kinds", [old, new]))
        await host.client[old["later"]].send(Note())
        assert [(await host.client[old[name]].status()).version for name in ("held back", "later")] == [1, 2]


@EVERY_KIND
async def test_b_24_en_9_an_2_gaining_or_losing_a_subscriber_starts_and_runs_nothing(kind):
    subject, desk = kind(), Desk()
    async with host_of(subject, desk.machine) as host:
        for verb, has_subscriber in ("subscribe", True), ("unsubscribe", False):
            desk.act = lambda ctx, verb=verb: getattr(ctx, verb)(subject["1"], Noted)
            await host.client[desk.one].send(Act())
            await host.settle()
            assert ("subscriber" in stored(host)) == has_subscriber
            assert (await host.client[subject["1"]].status()).status == "NotInitialized"
        assert (texts(host), host.dead_letters()) == ([], [])


@pytest.mark.parametrize(
    ("kind", "read"),
    [
        (activity, events.ActivityInfoRequest()),
        (activity, events.TokensOutputRequest()),
        (shelves, events.EntityInfoRequest()),
        (shelves, ProjectionRequest(type="Free")),
        (shelves, FieldStateRequest(name="count")),
        (action, events.BehaviorInfoRequest()),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
async def test_b_29_a_read_is_not_checked_for_its_id_and_leaves_no_receipt(kind, read):
    subject = kind()
    async with host_of(subject) as host:
        handle, write = host.client[subject["1"]], Stock(count=1) if kind is shelves else Note()
        sendings = (write, "used"), (read, "used"), (read, "new"), (write, "new")
        assert [(await handle.send(event, id=id)).status for event, id in sendings] == [Status.CONSUMED] * 4


async def test_b_23_an_entitys_info_adds_nothing_to_that_of_any_behavior():
    subject = entity()
    async with host_of(subject) as host:
        handle = host.client[subject["1"]]
        await handle.initialize()
        own, common = [await handle.send(read()) for read in (events.EntityInfoRequest, events.BehaviorInfoRequest)]
    assert own.response == common.response
    assert (own.response["status"], own.response["expected_events"]) == ("Initialized", ["Note"])


@EVERY_KIND
def test_b_47_ac_40_a_resource_that_is_only_named_is_a_definition_error(kind):
    with pytest.raises(DefinitionError, match="resource= takes a Resource"):
        App("kinds", [kind(resource="database")])
