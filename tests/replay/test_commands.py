"""The commands and their functions, on a real broker."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from stateflows_es import App, StateflowsError, Status
from stateflows_es import replay as tools
from stateflows_es.model.errors import UsageError
from stateflows_es.wire.catalog import FORMAT, deployment_entry
from tests.replay import noisy, tags
from tests.replay.on_kafka import ends, exported, last_images, moved_to, successor, tamper
from tests.replay.tags import Tag, build, shelf
from tests.support.in_process import in_this_process
from tests.support.waiting import until

A, B = shelf["a"], shelf["b"]
CHANGED = "tests.replay.tags:changed"


@pytest.fixture
async def stage(bare_stage):
    bare_stage.use(tags.app, "tests.replay.tags:app")
    await bare_stage.create(partitions=2)
    return bare_stage


async def tag(stage, *events):
    async with stage.worker(), stage.client() as client:
        for target, name in events:
            assert (await client[target].send(Tag(name=name, price=Decimal("0.10")), id=name)).status is Status.CONSUMED


async def everything(found):
    return [each async for each in found]


async def test_replay_shows_groups_of_diffs_and_gates_with_its_exit_code(stage):
    await tag(stage, (A, "x"), (A, "y"), (B, "x"))
    changed, alone, saved = await asyncio.gather(
        stage.run("replay", "-A", CHANGED, code=1), stage.run("replay", A), stage.run("history", A, "--json")
    )
    lines = changed.out.splitlines()
    assert lines[0] == "2 instances, such as:" and lines[2:4] == ['  - data.total: "0.10"', '  + data.total: "0.20"']
    assert lines[-1] == "Replayed 2 turns: 2 instances would differ (- recorded, + replayed)."
    assert alone.out == "Replayed 2 turns: no difference.\n"
    (file := stage.directory / "saved.jsonl").write_text(saved.out)
    [line] = (await stage.run("replay", "-A", CHANGED, "--file", file, "--json", "-b", "127.0.0.1:1", code=1)).lines
    assert (line["key"], line["changes"]) == (A.key, [{"what": "data.total", "recorded": "0.10", "replayed": "0.20"}])


async def test_the_apps_prints_stay_out_of_the_results_and_a_dropped_action_is_a_difference(stage):
    stage.use(noisy.app, "tests.replay.noisy:app")
    async with stage.client() as client:
        await client[A].post(Tag(name="x", price=1))
    assert (await stage.run("worker", "--until-idle")).out.split() == ["importing", "telling", "logging"]
    command = "replay", "--json", "-A", "tests.replay.noisy:changed"
    *replays, rebuilt = await asyncio.gather(
        stage.run(*command, code=1),
        stage.run(*command, "--processes", 2, code=1),
        stage.run("rebuild", "--to", successor(stage).prefix, "--json"),
    )
    assert [[line["key"] for line in each.lines] for each in replays] == [[A.key]] * 2 and rebuilt.lines[0]["finished"]
    assert all({"importing", "telling", "logging"} <= set(each.err.split()) for each in (*replays, rebuilt))

    [difference] = await everything(tools.replay(noisy.without_mail))
    assert difference.key == noisy.mail["1"].key and "the app has no behavior Action/Mail" in str(difference)
    assert (await tools.rebuild(noisy.without_mail, successor(stage, "mailless").prefix)).instances == 1
    stage.use(noisy.without_mail, "tests.replay.noisy:without_mail")
    await stage.drain()
    assert await everything(tools.replay(noisy.without_mail)) == []


@pytest.mark.acceptance
async def test_sets_under_another_hash_seed_and_timers_that_raced_events_make_no_difference(stage, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    worker, racers = stage.spawn("worker"), [shelf[f"racer{number}"] for number in range(100)]

    async def race(client, number):
        for name in "abcdefgh":
            await client[racers[number]].send(Tag(name=name, price=1))
        await client[racers[number]].send(tags.Arm())
        await asyncio.sleep(2 * tags.FUSE.total_seconds() * number / len(racers))  # on both sides of its timer
        return (await client[racers[number]].send(tags.Defuse())).status

    async with stage.client() as client:
        statuses = await asyncio.gather(*(race(client, number) for number in range(len(racers))))
    assert {Status.CONSUMED, Status.NOT_CONSUMED} == set(statuses)
    worker.terminate()
    assert worker.wait(60) == 0
    for seed in "2", "3":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        turns = 10 * len(racers) + statuses.count(Status.NOT_CONSUMED)
        assert (await stage.run("replay")).out == f"Replayed {turns:,} turns: no difference.\n"
    state, new = await exported(stage), successor(stage)
    await stage.run("rebuild", "--to", new.prefix, "--partitions", 3)
    with moved_to(stage, new):
        assert await exported(stage) == state


async def test_python_has_the_same_and_each_mistake_gets_its_cause(stage):
    began = datetime.now(UTC)
    await tag(stage, (A, "x"), (A, "y"), (B, "x"))
    turns = await tools.history(tags.app, A, causes=True)
    assert [(turn["revision"], turn["data"]["name"]) for turn in turns] == [(1, "x"), (2, "y")]
    assert (await tools.state_at(tags.app, A.key, 1))["data"] == {"tags": ["x"], "total": "0.10"}
    assert (await tools.state_at(tags.app, A, datetime.now(UTC)))["revision"] == 2
    assert await everything(tools.verify(tags.app)) == [] == await everything(tools.replay(tags.app))
    shares = [await everything(tools.replay(build(2), partitions=[number])) for number in range(2)]
    assert sorted(each.key for share in shares for each in share) == [A.key, B.key]

    with pytest.raises(StateflowsError, match="did not exist yet"):
        await tools.state_at(tags.app, A, began - timedelta(hours=1))
    with pytest.raises(StateflowsError, match="no turn of host/StateMachine/Shelf/c"):
        await everything(tools.replay(tags.app, shelf["c"]))
    with pytest.raises(UsageError, match="there is no partition 2"):
        await everything(tools.replay(tags.app, partitions=[2]))
    state, bad = await asyncio.gather(stage.run("state", A, "--at", 1), stage.run("state", A, "--at", "1/2/30", code=2))
    assert state.lines[0]["revision"] == 1 and "--at takes a revision, or a time" in bad.err


async def test_state_at_a_time_that_history_gives_is_the_line_that_export_had_then(stage, monkeypatch, capsys):
    run, lines = in_this_process(monkeypatch, capsys), []
    async with stage.worker(), stage.client() as client:
        began = datetime.now(UTC) - timedelta(milliseconds=1)
        for name in "xy":
            await client[A].send(Tag(name=name, price=1))
            lines += (await run("export", "--json")).lines
    times = [turn["time"] for turn in (await run("history", A, "--json")).lines]
    assert began < datetime.fromisoformat(times[0]) < datetime.fromisoformat(times[1]) < datetime.now(UTC)
    assert [(await run("state", A, "--at", time, "--json")).lines for time in times] == [[line] for line in lines]


async def test_verify_prints_a_line_of_json_for_each_mismatch_and_none_without(stage, monkeypatch, capsys):
    run = in_this_process(monkeypatch, capsys)
    await tag(stage, (A, "x"), (B, "x"))
    await stage.drain()
    assert (await run("verify", "--json")).out == ""
    await tamper(stage, (await last_images(stage))[f"instance/{A}"], b'{"tags":[],"total":"9"}')
    assert [line["key"] for line in (await run("verify", "--json", code=1)).lines] == [A.key]


async def test_verify_names_the_instance_of_a_snapshot_that_is_forged_broken_lost_or_made_up(stage):
    others = [shelf[name] for name in "cd"]
    await tag(stage, *((target, "x") for target in (A, B, *others)))
    await stage.drain()
    images = await last_images(stage)
    a, b, c, d = (images[f"instance/{target}"] for target in (A, B, *others))
    receipt = next(image for name, image in images.items() if name.startswith("receipt/"))
    await tamper(stage, a, b'{"tags":["x"],"total":"9"}')
    for image, key, value in (
        (b, b.key, b"junk"),
        (c, c.key, None),
        (d, d.key + b"2", d.value),
        (receipt, receipt.key, None),
    ):
        await stage.produce((key, value), topic="snapshots", partition=image.partition)
    found = {each.record: each for each in await everything(tools.verify(tags.app))}
    assert found.pop(receipt.key.decode()).key in {target.key for target in (A, B, *others)}
    assert sorted(str(each).partition(" at offset")[0] for each in found.values()) == [
        f'{A}: its snapshot differs from the journal: data.total is "9" and not "0.10"',
        f"{B}: its snapshot",
        f"{others[0]}: the journal has it, and the snapshots have lost it",
        f"{others[1]}2: the snapshots have it, and the journal does not",
    ]
    assert "disagree on 5 of" in (await stage.run("verify", code=1)).out
    mended = await tools.rebuild(tags.app, successor(stage).prefix)
    assert (mended.instances, mended.changed) == (4, 0) and await everything(
        tools.verify(tags.app, prefix=mended.prefix)
    ) == []


async def test_a_journal_that_retention_has_cut_is_named_by_each_command(bare_stage):
    stage = bare_stage
    stage.use(tags.app, "tests.replay.tags:app")
    await stage.create(partitions=1)
    await tag(stage, (A, "x"))
    await stage.drain()
    _, cut = await stage.bounds("journal")
    await tag(stage, (A, "y"), (A, "z"))
    await stage.delete_records("journal", cut)
    cause = f"retention has removed offsets 0 to {cut - 1} of {stage.prefix}.journal"
    for doing in everything(tools.verify(tags.app)), everything(tools.replay(tags.app)), tools.rebuild(tags.app, "no"):
        with pytest.raises(StateflowsError, match=cause):
            await doing
    history, partial = await asyncio.gather(stage.run("history", A, "--json"), stage.run("replay", "--partial"))
    assert [turn["revision"] for turn in history.lines] == [2, 3] and cause in history.err
    assert partial.out.splitlines() == [
        "Replayed 1 turn: no difference.",
        "Not run: 1 turn whose starting state is no longer there.",
        f"Not seen: {cause}[0].",
    ]


async def test_a_newer_format_is_named(stage):
    await tag(stage, (A, "x"))
    [record] = [each for each in await stage.read("journal") if each.key]
    await stage.produce((record.key, b"\xc3\x01newer-schema"), topic="journal", partition=record.partition)

    async def assert_refused(message):
        for doing in (
            tools.history(tags.app, A),
            tools.state_at(tags.app, A, 2),
            everything(tools.verify(tags.app)),
            everything(tools.replay(tags.app)),
            tools.rebuild(tags.app, successor(stage).prefix),
        ):
            with pytest.raises(StateflowsError, match=message):
                await doing

    await assert_refused("a newer release or another program wrote it")
    async with stage.log() as log:
        deployment = (await log.read_catalog(wait=True)).deployment
    await stage.produce(deployment_entry(deployment._replace(format=FORMAT + 1)), topic="catalog")
    await assert_refused(f"in format {FORMAT + 1}, newer than {FORMAT}")


async def test_a_rebuild_copies_beside_live_workers_and_finishes_only_when_all_is_drained(stage):
    new = successor(stage)
    async with stage.worker(), stage.client() as client:
        await client[A].send(Tag(name="x", price=1), id="x")
        first = await stage.run("rebuild", "--to", new.prefix, "--partitions", 3, code=1)
        assert f"Not finished: {stage.prefix}.* still has 1 worker. So far {new.prefix}.* has 1 turn." in first.out
        await client[B].send(Tag(name="x", price=1))
    async with stage.client() as client:
        await client[A].post(Tag(name="y", price=1))
    assert "no worker has run" in (await tools.rebuild(tags.app, new.prefix)).waiting_for
    unfinished = rf"a rebuild of {stage.prefix}\.\* that has not finished"
    with moved_to(stage, new), pytest.raises(StateflowsError, match=unfinished):
        await stage.create(partitions=3)
    for options, message in ({"partitions": 4}, "have 3 partitions, not 4"), ({"newest": True}, "other options"):
        with pytest.raises(StateflowsError, match=message):
            await tools.rebuild(tags.app, new.prefix, **options)
    await stage.drain()
    before = await ends(stage)
    assert await tools.rebuild(tags.app, new.prefix) == tools.Rebuilt(new.prefix, 3, 3, 0, None, 2, 0)
    assert await ends(stage) == before
    with pytest.raises(StateflowsError, match=r"not empty: the rebuild .* has finished"):
        await tools.rebuild(tags.app, new.prefix)
    with moved_to(stage, new):
        async with stage.worker(), stage.client() as client:
            again = await client[A].send(Tag(name="x", price=1), id="x")
            assert (again.status, again.revision) == (Status.DUPLICATED, 1)
            assert (await client[A].send(Tag(name="z", price=1))).revision == 3


async def test_a_rebuild_takes_empty_topics_and_no_others(stage):
    await tag(stage, (A, "x"))
    used, empty = successor(stage, "used"), successor(stage, "empty")
    for each in used, empty:
        with moved_to(stage, each):
            await stage.create(partitions=1)
    await used.produce((A.key, {"type": "Tag"}))
    before = await ends(used)
    refused = await stage.run("rebuild", "--to", used.prefix, code=1)
    assert f"not empty: {used.name('events')} holds records" in refused.err and await ends(used) == before
    with moved_to(stage, foreign := successor(stage, "foreign")):
        stage.use(App("other", [tags.define(1)]), "")
        await stage.create(partitions=1)
    with pytest.raises(StateflowsError, match="belong to the app 'other'"):
        await tools.rebuild(tags.app, foreign.prefix)
    with pytest.raises(UsageError, match="a prefix other than"):
        await tools.rebuild(tags.app, stage.prefix)
    assert await tools.rebuild(build(2), empty.prefix) == tools.Rebuilt(empty.prefix, 1, 1, 0, None, 1, 1)
    assert (await tools.state_at(tags.app, A, 1, prefix=empty.prefix))["data"]["total"] == "0.20"


@pytest.mark.acceptance
async def test_verify_and_replay_beside_a_worker_that_keeps_writing(stage):
    stage.set(snapshot_turns=50)
    worker = stage.spawn("worker")

    async def keep_tagging(client):
        for number in range(10**6):
            await asyncio.gather(*(client[shelf[f"{n}"]].post(Tag(name=f"{number % 40}", price=1)) for n in range(20)))

    async def has_snapshots():
        return (await stage.bounds("snapshots"))[1] > 200

    async with stage.client() as client:
        tagging = asyncio.create_task(keep_tagging(client))
        await until(has_snapshots)
        for command in "verify", "verify", "replay":
            before = await stage.bounds("journal")
            await stage.run(command)
            assert await stage.bounds("journal") > before
        tagging.cancel()
    assert "afresh" not in worker.log
