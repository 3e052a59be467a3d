"""The checks of `verify`, `replay` and `rebuild` on a deployment that has run a log of fines."""

import csv
import gzip
import signal

from stateflows_es._fines import oracle

from stateflows_es.wire.rebuild import rebuild_in
from tests.fines.logs import COLUMNS
from tests.replay.on_kafka import ends, exported, last_images, moved_to, successor, tamper
from tests.support.faults import stop_in_a_transaction
from tests.support.waiting import until

LENIENT, TOLERANCE = "tests.replay.fines_changed:app", 1500


def settled_by_leniency(log):
    """By case, the revision of the first payment to an open fine that falls short by no more than the tolerance."""
    cases, revisions, found = {}, {}, {}
    with (gzip.open if log.file.suffix == ".gz" else open)(log.file, "rt", newline="") as source:
        for row in csv.DictReader(source):
            name, cents = row["case_id"], int(row["cents"] or 0)
            case, revisions[name] = cases.setdefault(name, oracle.new_case()), revisions.get(name, 0) + 1
            short = case["amount"] + case["expenses"] - case["paid"] - cents
            if row["activity"] == "Payment" and not case["closed"] and 0 < short <= TOLERANCE:
                found.setdefault(f"host/StateMachine/Fine/{name}", revisions[name])
            oracle.apply(case, row["activity"], cents, row["dismissal"])
    return found


async def check_replay(stage, log, monkeypatch):
    before = await ends(stage)
    monkeypatch.setenv("PYTHONHASHSEED", "4242")
    unchanged = await stage.run("replay", "--processes", 2)
    assert unchanged.out == f"Replayed {log.events:,} turns: no difference.\n"
    found = (await stage.run("replay", "-A", LENIENT, "--processes", 2, "--json", code=1)).lines
    expected = settled_by_leniency(log)
    assert expected and sorted((line["key"], line["revision"]) for line in found) == sorted(expected.items())
    assert all(line["changes"][0]["replayed"] == ["Closed", "Paid"] for line in found)
    assert await ends(stage) == before
    print(f"{len(found):,} of {len(log.cases):,} cases differ")


async def check_rebuild(stage, log):
    """It is killed in a transaction, when earlier ones have committed."""
    before, new = await ends(stage), successor(stage)
    command = "rebuild", "--to", new.prefix, "--partitions", 6

    async def written():
        async with stage.log() as source:
            exists = await source.connection.describe([new.name("catalog")])
            begun = exists and rebuild_in(await source.read_catalog(wait=False))
            return begun and begun.turns

    first = stage.spawn(*command)
    with moved_to(stage, new):
        await until(written, pause=0)
        await stop_in_a_transaction(stage, first, "journal", lambda: range(6))
        first.kill()
        assert first.wait() == -signal.SIGKILL and await written() < log.events
        assert "has not finished" in (await stage.run("worker", "--until-idle", code=1)).err
    [result] = (await stage.run(*command, "--json")).lines
    assert (result["turns"], result["instances"], result["changed"]) == (log.events, len(log.cases), 0)
    state = await exported(stage)
    assert await ends(stage) == before
    with moved_to(stage, new):
        assert await new.partitions("journal") == 6 and await exported(stage) == state
        assert await new.bounds("notifications") == (0, 0)
        await stage.run("verify")
        assert (await stage.run("load", log.file, *COLUMNS, "--name", "fines", "--json")).lines[0]["sent"] == 0


async def check_verify(stage, log):
    assert f"with {len(log.cases):,} instances" in (await stage.run("verify")).out
    # A new owner snapshots all that is behind, so no turn of the tail hides what is done to an image.
    await stage.run("worker", "--until-idle")
    key = f"host/StateMachine/Fine/{next(iter(log.cases))}"
    await tamper(stage, (await last_images(stage))[f"instance/{key}"], b'{"amount":1,"expenses":0,"paid":1}')
    [line] = (await stage.run("verify", "--json", code=1)).lines
    assert line["key"] == key and "data.amount is 1 and not " in line["problem"]
