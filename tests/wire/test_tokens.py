"""Token input from a producer that is not ours."""

import asyncio
import json

import pytest

from tests.docs.test_examples import assert_commands_print_what_is_shown, blocks
from tests.support import ward
from tests.support.cluster import headers_of, values_of
from tests.wire.support import ROOT

KEY = ward.ingest["bed-1"].key
GOOD = '{"type": "Reading", "data": {"celsius": 40}}'
MALFORMED = {
    f'{{"tokens": [{GOOD}': ("Invalid", "Invalid JSON"),
    f"[{GOOD}]": ("Invalid", "Input should be an object"),
    GOOD: ("Invalid", "type: Extra inputs are not permitted"),
    f'{{"token": [{GOOD}]}}': ("Invalid", "token: Extra inputs are not permitted"),
    f'{{"tokens": {GOOD}}}': ("Invalid", "tokens: Input should be a valid array"),
    f'{{"tokens": 7, "tokens": [{GOOD}]}}': ("Invalid", "Expected `array`, got `int`"),
    f'{{"tokens": [{GOOD}, {{"celsius": 40}}]}}': ("Invalid", "tokens.1.type: Field required"),
    '{"tokens": [{"type": "Reading", "celsius": 40}]}': ("Invalid", "tokens.0.data: Field required"),
    '{"tokens": [{"type": "Reading", "data": {"celsius": NaN}}]}': ("Invalid", "JSON is malformed"),
    '{"tokens": [{"type": "Reading", "data": null}]}': ("Invalid", "token 1 is not a valid Reading"),
    f'{{"tokens": [{GOOD}, {{"type": "Reading", "data": {{"celsius": "warm"}}}}]}}': (
        "Invalid",
        "token 2 is not a valid Reading; celsius: Input should be a valid decimal",
    ),
    f'{{"tokens": [{GOOD}, {{"type": "Alarm", "data": {{"fahrenheit": 1}}}}]}}': (
        "Rejected",
        "token 2, of type 'Alarm', fits no input pin of the activity; its pins take Reading",
    ),
}


@pytest.fixture
async def stage(bare_stage):
    bare_stage.use(ward.app, f"{ward.__name__}:app")
    await bare_stage.create(partitions=1)
    return bare_stage


def batch(data, **attributes):
    attributes |= {"type": "TokensInput", "flags": "Stream"}
    return KEY, data, [(f"ce_{name}", text.encode()) for name, text in attributes.items()]


async def test_ac_33_a_malformed_batch_is_refused_whole_with_its_cause_and_those_behind_it_run(stage):
    records = []
    for number, data in enumerate(MALFORMED):
        good = json.dumps({"tokens": [{"type": "Reading", "data": {"celsius": 5 * number}}]})
        records += batch(data, replyto=str(number)), batch(data), batch(good)
    await stage.produce(*records)
    await stage.drain()

    replies, letters = values_of(await stage.read("replies")), await stage.read("dead-letters")
    assert [reply["status"] for reply in replies] == [status for status, _ in MALFORMED.values()]
    assert [letter.value.decode() for letter in letters] == [data for data in MALFORMED for _ in range(2)]
    for letter in letters:
        (status, cause), headers = MALFORMED[letter.value.decode()], headers_of(letter)
        assert headers["dl_status"] == status and cause in headers["dl_error"]
    alarms = [each for each in await stage.read("notifications") if headers_of(each)["ce_type"] == "Alarm"]
    assert sorted(int(alarm["fahrenheit"]) for alarm in values_of(alarms)) == [
        32 + 9 * n for n in range(len(MALFORMED))
    ]


@pytest.mark.acceptance
async def test_kcat_feeds_a_stream_and_asks_for_a_checkpoint_as_the_page_shows(stage):
    shown = blocks(ROOT / "docs" / "wire.md", "sh", "console")
    assert len(shown) == 2
    ours = [(language, block.replace("-t ward.", f"-t {stage.prefix}.")) for language, block in shown]
    async with stage.worker():
        await asyncio.to_thread(assert_commands_print_what_is_shown, ours, stage.directory)
    assert (await stage.export())["bed-1"]["data"] == {"seen": 2}
    assert await stage.read("dead-letters") == []
