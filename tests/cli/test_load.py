"""A load can be run again after any interruption, and no row is applied twice."""

import gzip
import json
import signal

import pytest

from tests.support.faults import stop_in_a_transaction
from tests.support.in_process import in_this_process

COLUMNS = "--behavior", "StateMachine/Account", "--instance-column", "account", "--type-column", "type"


def write(stage, *cents):
    file = stage.directory / "deposits.csv"
    file.write_text("account,type,cents\n" + "".join(f"a,Deposit,{amount}\n" for amount in cents))
    return file


async def sent_cents(stage):
    return [json.loads(record.value)["data"]["cents"] for record in await stage.read("events")]


async def test_a_bad_line_is_named_and_the_mended_file_goes_on_from_it(stage):
    stopped = await stage.run("load", write(stage, 1, 2, "three", 4), *COLUMNS, code=1)
    assert "Line 4: 'three' in column 'cents'" in stopped.err and "2 rows had been sent" in stopped.err

    resumed = await stage.run("load", write(stage, 1, 2, 3, 4), *COLUMNS, "--json")
    assert resumed.lines == [{"name": "deposits.csv", "sent": 2, "sent_earlier": 2}]
    assert "Sent 0 rows" in (await stage.run("load", write(stage, 1, 2, 3, 4), *COLUMNS)).out
    await stage.drain()
    assert await stage.entries() == {"a": [1, 2, 3, 4]}


@pytest.mark.acceptance
async def test_a_file_whose_sent_rows_have_changed_is_refused_unless_it_has_another_name(stage):
    await stage.run("load", write(stage, 1, 2), *COLUMNS)
    for changed in (1, 9, 3), (1,):
        assert "use --name" in (await stage.run("load", write(stage, *changed), *COLUMNS, code=1)).err
    await stage.run("load", write(stage, 7), *COLUMNS, "--name", "february")
    assert await sent_cents(stage) == [1, 2, 7]


@pytest.mark.acceptance
async def test_a_load_that_is_killed_or_raced_sends_each_row_once(stage):
    rows = 50_000  # five transactions: one that is caught may already have asked to commit
    arguments = "load", write(stage, *range(rows)), *COLUMNS

    killed = stage.spawn(*arguments)
    await stop_in_a_transaction(stage, killed, "events", lambda: [0])
    killed.kill()
    killed.wait()
    _, written = await stage.bounds("events")

    async def has_committed():
        return (await stage.bounds("events", "read_committed"))[1] > written + 10_000

    raced = stage.spawn(*arguments)
    while not await has_committed():
        await stop_in_a_transaction(stage, raced, "events", lambda: [0])
    [last] = (await stage.run(*arguments, "--json")).lines
    raced.send_signal(signal.SIGCONT)

    assert raced.wait(60) == 1
    assert last["sent"] > 0 < last["sent_earlier"]
    assert await sent_cents(stage) == list(range(rows))


async def test_json_lines_are_loaded_gzipped_or_not_and_each_name_is_a_load_of_its_own(stage, monkeypatch, capsys):
    run, line = in_this_process(monkeypatch, capsys), b'{"account": "a", "type": "Deposit", "cents": %d}\n'
    (plain := stage.directory / "deposits.jsonl").write_bytes(line % 1)
    (packed := stage.directory / "deposits.jsonl.gz").write_bytes(gzip.compress(line % 2))
    loads = [plain], [packed], [plain], [plain, "--name", "again"]
    found = [(await run("load", *arguments, *COLUMNS, "--json")).lines[0] for arguments in loads]
    assert [(each["name"], each["sent"]) for each in found] == [
        (plain.name, 1),
        (packed.name, 1),
        (plain.name, 0),
        ("again", 1),
    ]
    assert await sent_cents(stage) == [1, 2, 1]


async def test_an_unknown_behavior_is_refused_with_those_that_exist(stage):
    finished = await stage.run("load", write(stage, 1), *COLUMNS, "--behavior", "Account", code=2)
    assert "it has StateMachine/Account, StateMachine/Door" in finished.err
