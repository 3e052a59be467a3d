"""The commands, on an activity."""

import asyncio
import json

import pytest

from stateflows_es import Activity, App
from tests.support import ward
from tests.support.cluster import headers_of, values_of

KEY = ward.ingest["bed-1"].key
BATCH = json.dumps({"tokens": [{"type": "Reading", "data": {"celsius": 40}}]})


@pytest.fixture
async def stage(bare_stage):
    bare_stage.use(ward.app, f"{ward.__name__}:app")
    await bare_stage.create(partitions=1)
    return bare_stage


@pytest.mark.acceptance
async def test_send_status_watch_history_and_export(stage):
    run = stage.run
    async with stage.worker():
        output = '{"tokens":[{"type":"Alarm","data":{"fahrenheit":"104"}}]}'
        assert (await run("send", KEY, "TokensInput", BATCH)).out == f"Consumed, revision 1\n{output}\n"
        assert (await run("send", KEY, "TokensInput", BATCH, "--stream")).out == "Accepted, revision 2\n"
        seen = await run("watch", KEY, "--type", "Alarm", "--from-start", "--count", 2, "--json")
        assert [line["data"] for line in seen.lines] == 2 * [{"fahrenheit": "104"}]
        assert (await run("send", KEY, "ActivityCheckpoint")).out == "Consumed, revision 3\n"
        assert (await run("status", KEY)).out.splitlines()[1:] == ["  states:  discharged", "  expects: Discharge"]

    turns = (await run("history", KEY, "--json")).lines
    assert [(turn["type"], turn["status"], len(turn["published"])) for turn in turns] == [
        ("TokensInput", "Consumed", 1),
        ("TokensInput", "Accepted", 0),
        ("stateflows.Checkpoint", "Consumed", 1),
    ]
    assert (await run("export")).lines == [
        {
            "key": KEY,
            "status": "Initialized",
            "version": 1,
            "revision": 3,
            "states": ["discharged"],
            "data": {"seen": 2},
        }
    ]


async def test_ac_45_send_fails_if_the_stream_has_no_room(stage):
    narrow, done = Activity("Narrow", max_queued_stream_events=1), asyncio.Event()

    @narrow.action
    async def wait(ctx, readings: list[ward.Reading]) -> None:
        await done.wait()

    narrow.input(ward.Reading).flow(to=wait)
    stage.use(App("ward", [narrow]), "")
    async with stage.worker(), stage.client() as client:
        await client[narrow["1"]].input([ward.Reading(celsius=1)], stream=True)
        refused = await stage.run("send", narrow["1"].key, "TokensInput", BATCH, "--stream", code=1)
        done.set()
    assert refused.out.startswith("Overloaded, revision ") and "send this again" in refused.out


async def test_load_gives_a_row_that_names_a_pins_type_as_a_token(stage):
    file = stage.directory / "readings.csv"
    options = "--behavior", "Activity/Ingest", "--instance-column", "bed", "--type-column", "type"
    file.write_text("bed,type,celsius\n1,Reading,36.6\n1,Reading,40\n1,Discharge,\n2,Alarm,\n")
    assert "write one of: Discharge, Reading, TokensInput" in (await stage.run("load", file, *options, code=1)).err
    await stage.drain()

    alarms = [each for each in await stage.read("notifications") if headers_of(each)["ce_type"] == "Alarm"]
    assert values_of(alarms) == [{"fahrenheit": "97.88"}, {"fahrenheit": "104"}]
    assert [(line["status"], line["data"]) for line in (await stage.export()).values()] == [("Finalized", {"seen": 2})]
