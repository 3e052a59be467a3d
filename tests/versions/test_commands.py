"""`migrate`, `repair` and `versions`, on a real broker."""

import asyncio
import io
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest

from stateflows_es import DefinitionError, Worker
from stateflows_es.model.errors import UsageError
from stateflows_es.wire.journal import TURN
from tests.support.in_process import in_this_process
from tests.versions import releases
from tests.versions.releases import v1
from tests.versions.support import Remark, Retreat, shop, simple


@pytest.fixture
async def stage(bare_stage, monkeypatch, capsys):
    bare_stage.run = in_this_process(monkeypatch, capsys)
    bare_stage.use(releases.both, f"{releases.__name__}:both")
    await bare_stage.create(partitions=2)
    return bare_stage


class Terminal(io.StringIO):
    def isatty(self):
        return True


async def fill(stage, **notes):
    async with Worker(releases.old), stage.client() as client:
        for name, text in notes.items():
            await client[v1[name]].send(Remark(text=text))


async def versions(stage):
    return {name: line["version"] for name, line in (await stage.export()).items()}


async def test_migrate_rehearses_asks_reports_failures_and_can_be_run_again(stage):
    await fill(stage, a="fine", b="poison", c="fine")
    written = await stage.bounds("events")
    assert (await stage.run("migrate", "--dry-run", code=1)).out.splitlines()[:2] == [
        f"StateMachine/Order v1 -> v2: 1 would fail: {v1['b']}",
        "  ValueError: it cannot be counted",
    ]
    [line] = (await stage.run("migrate", v1["a"], "--dry-run", "--json")).lines
    assert (line["result"], line["before"]["states"], line["after"]["data"]["count"]) == ("would migrate", ["Open"], 1)
    unasked = await stage.run("migrate", "--behavior", "Order", code=2)
    assert "v1 -> v2: 3 to migrate" in unasked.err and "pass --yes" in unasked.err
    async with Worker(releases.old), stage.client() as client:
        assert "a running worker lacks StateMachine/Order v2" in (await stage.run("migrate", "--yes", code=1)).err
        assert await stage.bounds("events") == written
        since = datetime.now(UTC).isoformat()
        await client[v1["c"]].send(Remark(text="recent"))

    async with stage.worker():
        await stage.run("migrate", "--since", since, "--yes")
        assert await versions(stage) == {"a": 1, "b": 1, "c": 2}
        lines = (await stage.run("migrate", "--version", 1, "--yes", "--json", code=1)).lines
        assert {line["key"]: line["result"] for line in lines} == {v1["a"].key: "migrated", v1["b"].key: "failed"}
        listed = [
            (line["version"], line["instances"], line["workers"])
            for line in (await stage.run("versions", "--json")).lines
        ]
        assert listed == [(1, 1, 1), (2, 2, 1)]


async def test_a_dry_run_sees_the_waiting_event_that_would_keep_an_instance_back(stage):
    stage.use(releases.narrowing, f"{releases.__name__}:narrowing")
    async with stage.worker(), stage.client() as client:
        await client[v1["a"]].initialize()
        await client[v1["a"]].pause()
        await client[v1["a"]].post(Retreat())
    await stage.drain()
    assert "version 2 would not take a Retreat that waits" in (await stage.run("migrate", "--dry-run", code=1)).out


async def test_what_a_migration_prints_stays_out_of_a_dry_runs_results(stage):
    await fill(stage, a="loud")
    rehearsed = await stage.run("migrate", "--dry-run", "--json")
    assert [line["result"] for line in rehearsed.lines] == ["would migrate"] and "counting" in rehearsed.err


def with_a_field(lifespan):
    return shop(simple(data=releases.Counted), lifespan=asynccontextmanager(lifespan))


@pytest.mark.parametrize("fault", ["lifespan", "schema directory"])
async def test_a_release_that_cannot_start_does_not_lock_the_earlier_one_out(stage, fault):
    async def lifespan():
        if fault == "lifespan":
            raise ConnectionError("no database")
        yield []

    async with Worker(shop(simple())):
        deployed = await stage.bounds("catalog")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STATEFLOWS_SCHEMA_DIR", str(stage.directory / "nowhere"))
        with pytest.raises((ConnectionError, UsageError), match="no database" if fault == "lifespan" else "nowhere"):
            await Worker(with_a_field(lifespan)).__aenter__()
    assert await stage.bounds("catalog") == deployed
    async with Worker(shop(simple())), stage.client() as client:
        assert (await client[v1["a"]].send(Remark())).revision == 1


async def test_what_is_deployed_while_a_lifespan_starts_is_judged_too(stage):
    async def lifespan():
        async with Worker(releases.changed):
            pass
        yield []

    with pytest.raises(DefinitionError, match="the state Renamed is gone"):
        await Worker(with_a_field(lifespan)).__aenter__()


async def test_an_instance_that_starts_while_a_lifespan_does_keeps_its_version_deployed(stage):
    @asynccontextmanager
    async def lifespan():
        async with Worker(releases.pinned), stage.client() as client:
            await client[v1["a"]].initialize()
        yield []

    await stage.drain()
    with pytest.raises(DefinitionError, match="v1 has 1 instance"):
        await Worker(shop(releases.v2, lifespan=lifespan)).__aenter__()


async def test_repair_shows_the_change_asks_and_names_the_operator_in_the_journal(stage, monkeypatch):
    await fill(stage, a="fine")
    command = "repair", v1["a"], "--data", '{"notes": []}', "--state", "Shut", "--reason", "ticket 7"
    shown = (await stage.run(*command, code=2)).err.splitlines()
    assert shown[1:3] == ["  states: Open -> Shut", '  data.notes: ["fine"] -> []'] and "pass --yes" in shown[3]
    monkeypatch.setattr(sys, "stdin", Terminal("n\ny\n"))
    async with stage.worker():
        await stage.run(*command, code=1)
        assert (await stage.run(*command, "--operator", "ann")).out.endswith(f"{v1['a']}: repaired, revision 2\n")
    line = (await stage.export())["a"]
    assert (line["states"], line["data"], line["revision"]) == (("Shut",), {"notes": []}, 2)
    repairs = [record.value for record in await stage.read("journal") if TURN.wrote(record.value)][1:]
    assert [b'"operator":"ann","reason":"ticket 7"' in value for value in repairs] == [True]


async def test_repair_prints_a_line_of_json_with_the_instance_before_and_after(stage):
    await fill(stage, a="fine")
    async with stage.worker():
        command = "repair", v1["a"], "--data", '{"notes": []}', "--reason", "why", "--operator", "ann", "--yes"
        [line] = (await stage.run(*command, "--json")).lines
    assert (line["key"], line["result"], line["revision"]) == (v1["a"].key, "repaired", 2)
    assert (line["before"]["data"], line["after"]["data"]) == ({"notes": ["fine"]}, {"notes": []})


async def test_wrong_calls_name_their_cause(stage):
    await fill(stage, a="fine")
    stage.set(send_timeout=0.3)
    repair = "repair", v1["a"], "--reason", "why", "--yes"
    for code, cause, arguments in [
        (1, "there is no instance", ("migrate", v1["z"])),
        (2, "the app has no behavior Cart", ("migrate", "--behavior", "Cart")),
        (2, "the app has no version 3 of StateMachine/Order", ("migrate", "--to", 3)),
        (2, "--since", ("migrate", "--since", "soon")),
        (0, "there is nothing to migrate", ("migrate", "--since", "2999-01-01T00:00Z")),
        (1, "no worker is running", ("migrate", "--yes")),
        (1, "there is no instance", ("repair", v1["z"], "--reason", "why", "--state", "Shut")),
        (2, "give --data, --state or both", repair),
        (2, "--data takes JSON", (*repair, "--data", "{")),
        (2, "has no state Shot", (*repair, "--state", "Shot")),
        (2, "reason: ", (*repair, "--state", "Shut", "--reason", " ")),
        (1, "is at revision 1, not 5", (*repair, "--state", "Shut", "--revision", 5)),
    ]:
        assert cause in (await stage.run(*arguments, code=code)).err
    assert (await stage.export())["a"]["revision"] == 1


async def test_a_worker_refuses_a_changed_version_until_that_is_accepted(stage):
    await fill(stage)
    stage.use(releases.changed, f"{releases.__name__}:changed")
    with pytest.raises(DefinitionError, match="Order v1: the state Open is gone"):
        await stage.drain()
    assert "the state Open is gone" in (await stage.run("versions", "accept", "--yes")).err
    await stage.drain()


async def test_load_takes_earlier_events_and_migrate_keeps_a_root_and_its_relatives_together(stage):
    stage.use(releases.family, f"{releases.__name__}:family")
    file = stage.directory / "old.csv"
    file.write_text('id,type,text,words,line\na,Remark,,"[""in"", ""words""]",\na,Comment,,,7\nb,Remark,poison,,\n')
    columns = "--instance-column", "id", "--type-column", "type"
    await stage.run("load", file, "--behavior", "StateMachine/Order", *columns)
    pads = releases.own_pad
    async with Worker(releases.family), stage.client() as client:
        for target, event in [*((pads[name], releases.Jot()) for name in "abc"), (v1["c"], Remark())]:
            await client[target].send(event)
        for name in "ab":
            await client[v1[name]].status()
        await asyncio.sleep(0.01)
        since = datetime.now(UTC).isoformat()
        await asyncio.sleep(0.01)
        for name in "ab":
            await client[v1[name]].send(Remark(text="recent"))
        for flag, moved, failed in ("--dry-run", "would migrate", "would fail"), ("--yes", "migrated", "failed"):
            lines = (await stage.run("migrate", "--since", since, flag, "--json", code=1)).lines
            expected = {v1["a"].key: moved, pads["a"].key: moved, v1["b"].key: failed, pads["b"].key: failed}
            assert {line["key"]: line["result"] for line in lines} == expected
            if flag == "--dry-run":
                [before] = [line["before"] for line in lines if line["key"] == v1["a"].key]
                assert before["data"]["notes"] == ["in words", "line 7", "recent"]
