"""The commands, on Kafka."""

import asyncio

import pytest

from tests.letters import till
from tests.support.cluster import values_of
from tests.support.stage import answering
from tests.support.waiting import until

A, B, C = (till.till[name].key for name in "abc")


@pytest.fixture
async def shop(bare_stage):
    bare_stage.use(till.app, "tests.letters.till:app")
    await bare_stage.create(partitions=2)
    till.is_down.add(True)
    return bare_stage


def pay(key, cents, **attributes):
    return key, {"type": "Pay", "data": {"cents": cents}, **attributes}


async def payments(stage):
    return {name: line["data"]["paid"] for name, line in (await stage.export()).items()}


async def test_letters_are_listed_with_no_worker_and_then_redriven_or_discarded(shop):
    await shop.produce(
        pay(A, 1, id="first"), pay(A, 2), pay(B, 3), (B, {"type": "Tip"}), (C, "not JSON"), ("no key", "{}")
    )
    await shop.drain()
    shop.wipe_disk()
    listed = (await shop.run("dead-letters", "list", "--json")).lines
    assert sorted((line["key"] or "", line["letter"], line["status"], line["moved_on"]) for line in listed) == [
        ("", 0, "Invalid", False),
        (A, 0, "Failed", False),
        (A, 1, "Failed", False),
        (B, 0, "Failed", True),
        (C, 0, "Invalid", False),
    ]
    refused = await shop.run("dead-letters", "discard", A, code=2)
    assert f"{A}: Pay first ended Failed" in refused.err and "give --yes" in refused.err

    till.is_down.clear()
    async with shop.worker():
        lines = (await shop.run("dead-letters", "redrive", "--behavior", "Till", "--json", code=1)).lines
        assert sorted((line["key"], line["result"]) for line in lines) == [(A, "redriven")] * 2 + [
            (B, "refused"),
            (C, "refused"),
        ]
        declined = await asyncio.to_thread(answering, b"n\n", "dead-letters", "redrive", B, "--force")
        assert (declined.returncode, declined.stdout.strip()) == (1, "") and "has moved on" in declined.stderr
        agreed = await asyncio.to_thread(answering, b"y\n", "dead-letters", "redrive", B, "--force")
        assert agreed.returncode == 0 and f"{B}: redriven: Pay" in agreed.stdout
        discarded = await shop.run("dead-letters", "discard", "--status", "Invalid", "--yes")
        assert sorted(line.split(": discarded: the record ")[0] for line in discarded.out.splitlines()) == [
            C,
            "no instance",
        ]
    assert await payments(shop) == {"a": [1, 2], "b": [0, 3]}
    assert await shop.run("dead-letters", "list") == (0, "", "no open dead letters\n")


async def test_a_misspelt_behavior_is_pointed_out_without_the_app_too(shop, monkeypatch):
    await shop.drain()
    monkeypatch.delenv("STATEFLOWS_APP")
    wrong, right = await asyncio.gather(*(shop.run("dead-letters", "list", "--behavior", n) for n in ("Tlil", "Till")))
    assert wrong.err == f"warning: no behavior 'Tlil' is deployed\n{right.err}" and "warning" not in right.err


async def test_instances_are_paused_and_resumed(shop):
    till.is_down.clear()
    await shop.produce(pay(A, 1), pay(B, 1))
    await shop.drain()
    async with shop.worker():
        paused = await shop.run("pause", "--behavior", "Till", "--since", "2020-01-01", "--reason", "audit", "--json")
        assert sorted((line["key"], line["result"]) for line in paused.lines) == [(A, "paused"), (B, "paused")]
        assert f"there is no instance {C}" in (await shop.run("pause", C, code=1)).err
    await shop.produce(pay(A, 2), pay(B, 2), pay(C, 2))
    await shop.drain()
    exported = await shop.export()
    assert {name: line["data"]["paid"] for name, line in exported.items()} == {"a": [1], "b": [1], "c": [2]}
    assert exported["a"]["paused"].reason == "audit" and "@" in exported["a"]["paused"].by

    async with shop.worker():
        assert "paused at 20" in (await shop.run("status", A)).out
        assert len((await shop.run("resume", "--version", 1, "--json")).lines) == 2
    await shop.drain()
    assert await payments(shop) == {"a": [1, 2], "b": [1, 2], "c": [2]}


@pytest.mark.acceptance
async def test_a_command_that_gets_no_answer_does_not_promise_what_it_has_not_sent(shop):
    await shop.produce(pay(A, 1), pay(A, 2))
    await shop.drain()
    shop.set(send_timeout=2)
    pause, redrive = await asyncio.gather(shop.run("pause", A, code=1), shop.run("dead-letters", "redrive", A, code=1))
    assert "nothing was done" in pause.err and "will run" not in pause.err
    assert "Others of the 2 may not have been sent" in redrive.err


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["dead-letters", "list", A], 1, f"there is no instance {A}"),
        (["dead-letters", "list", "Till/a"], 2, "is not a behavior key"),
        (["dead-letters", "list", "--since", "yesterday"], 2, "--since must be in RFC 3339 form"),
        (["dead-letters", "list", "--status", "Broken"], 2, "--status takes one of"),
        (
            ["dead-letters", "redrive", "--behavior", "Tlil"],
            2,
            "the app has no behavior 'Tlil'; it has StateMachine/Till",
        ),
        (["dead-letters", "redrive", "--all"], 1, "no open dead letter"),
        (["pause", "--behavior", "Till"], 1, "covers none that starts later"),
    ],
)
async def test_a_mistake_is_named(shop, arguments, code, message):
    assert message in (await shop.run(*arguments, code=code)).err


@pytest.mark.acceptance
async def test_each_letter_runs_once_and_in_order_though_redrives_race_and_are_killed(shop):
    keys = [till.till[str(number)].key for number in range(8)]
    await shop.produce(*(pay(key, cents) for cents in range(1, 61) for key in keys))
    await shop.drain()
    till.is_down.clear()
    async with shop.worker():
        killed = shop.spawn("dead-letters", "redrive", "--all")
        await until(lambda: "redriven" in killed.log, pause=0.005)
        killed.kill()
        assert killed.log.count("redriven") < 400
        racing = await asyncio.gather(*(shop.run("dead-letters", "redrive", "--all", "--json") for _ in range(2)))
    assert "no longer open" in {line["result"] for each in racing for line in each.lines}
    assert await payments(shop) == {str(number): list(range(1, 61)) for number in range(8)}
    assert len(values_of(await shop.read("notifications"))) == 480
