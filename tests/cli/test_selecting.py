"""A key, `--behavior`, `--version` and `--since` each pick their instances for an operator's command, and no others."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from stateflows_es import App, Event, StateMachine, Status
from stateflows_es.model.events import Migrate
from tests.support.in_process import in_this_process
from tests.support.waiting import until

is_down = set()


class Charge(Event, name="selecting.Charge"): ...


def charge(ctx, event):
    if is_down:
        raise ConnectionError("the bank is down")


def versions_of(name):
    versions = [StateMachine(name, version=number) for number in (1, 2, 3)]
    for machine in versions:
        machine.state("Open", initial=True).on(Charge, do=charge)
    for old, new in pairwise(versions):
        new.migrate(old)
    return versions


orders, carts = versions_of("Order"), versions_of("Cart")
app = App("shop", [*orders, *carts], start_on={"Order": 1, "Cart": 1})
# Each but the first differs from the first in one way.
PLAIN, NAMED, MOVED, RECENT = (orders[0][name] for name in ("plain", "named", "moved", "recent"))
CART = carts[0]["cart"]


async def a_moment_from_now():
    """Later than all that has happened, and earlier than all that follows."""
    moment = datetime.now(UTC) + timedelta(milliseconds=2)
    await until(lambda: datetime.now(UTC) > moment, pause=0.001)
    return moment.isoformat()


@pytest.fixture
async def shop(bare_stage, monkeypatch, capsys):
    """Five instances with a dead letter each. `choices` has the options that pick each but the first."""
    bare_stage.run = in_this_process(monkeypatch, capsys)
    bare_stage.use(app, f"{__name__}:app")
    await bare_stage.create(partitions=1)
    is_down.add(True)
    async with bare_stage.worker(), bare_stage.client() as client:
        for target in PLAIN, NAMED, CART, MOVED, RECENT:
            if target is RECENT:
                since = await a_moment_from_now()
            await client[target].initialize()
            if target is MOVED:
                await client[target].send(Migrate(to=2))
            assert (await client[target].send(Charge())).status is Status.FAILED
        is_down.clear()
        bare_stage.choices = {
            RECENT.key: ("--since", since),
            MOVED.key: ("--version", 2),
            CART.key: ("--behavior", "Cart"),
            NAMED.key: (NAMED.key,),
        }
        yield bare_stage


async def keys_in(stage, *command):
    return [line["key"] for line in (await stage.run(*command, "--json")).lines]


async def assert_each_choice_picks_its_instance(stage, *command):
    assert {key: await keys_in(stage, *command, *choice) for key, choice in stage.choices.items()} == {
        key: [key] for key in stage.choices
    }


async def test_dead_letters_are_listed_and_redriven_by_each_choice(shop):
    await assert_each_choice_picks_its_instance(shop, "dead-letters", "list")
    await assert_each_choice_picks_its_instance(shop, "dead-letters", "redrive")
    assert await keys_in(shop, "dead-letters", "list") == [PLAIN.key]


async def test_dead_letters_are_discarded_by_each_choice(shop):
    await assert_each_choice_picks_its_instance(shop, "dead-letters", "discard", "--yes")
    assert await keys_in(shop, "dead-letters", "list") == [PLAIN.key]


async def test_instances_are_paused_and_resumed_by_each_choice(shop):
    async def paused():
        return {line["key"] for line in (await shop.export()).values() if "paused" in line}

    await assert_each_choice_picks_its_instance(shop, "pause")
    assert await paused() == shop.choices.keys()

    # To `resume`, the time is that of the pause.
    async with shop.client() as client:
        await client[RECENT].resume()
        await client[PLAIN].pause()
        shop.choices[RECENT.key] = "--since", await a_moment_from_now()
        await client[RECENT].pause()
    await assert_each_choice_picks_its_instance(shop, "resume")
    assert await paused() == {PLAIN.key}


async def test_instances_are_migrated_by_each_choice(shop):
    await assert_each_choice_picks_its_instance(shop, "migrate", "--yes")
    versions = {line["key"]: line["version"] for line in (await shop.export()).values()}
    assert versions == dict.fromkeys(shop.choices, 3) | {PLAIN.key: 1}
