import socket
import subprocess
import time

import pytest

from tests.support.bank import account
from tests.support.stage import COMMAND, deposit, event

KEY = account["a"].key


async def test_create_send_status_history_and_export(bare_stage):
    run = bare_stage.run
    created = await run("topics", "create", "--partitions", 2, "--json")
    assert created.lines == [{"prefix": bare_stage.prefix, "partitions": 2}]

    async with bare_stage.worker():
        withdraw = "send", KEY, "Withdraw", '{"cents": 5}', "--id", "w1"
        assert (await run(*withdraw)).out == "Consumed, revision 1\n-5\n"
        [again] = (await run(*withdraw, "--json")).lines
        assert again == {
            "key": KEY,
            "status": "Duplicated",
            "revision": 1,
            "response": -5,
            "errors": [],
            "original_status": "Consumed",
        }
        assert (await run("send", KEY, "Deposit", code=1)).out == "Invalid, revision 2\n  cents: Field required\n"
        await run("send", KEY, "Close")
        assert (await run("status", KEY, "--json")).lines == [
            {"key": KEY, "status": "Initialized", "version": 1, "states": ["Closed"], "expected_events": []}
        ]
        assert "unknown behavior" in (await run("status", "host/StateMachine/Acount/a", code=1)).err

    turns = (await run("history", KEY, "--json")).lines
    assert [(turn["key"], turn["revision"], turn["type"], turn["status"], turn["states"]) for turn in turns] == [
        (KEY, 1, "Withdraw", "Consumed", ["Active"]),
        (KEY, 2, "Deposit", "Invalid", ["Active"]),
        (KEY, 3, "Close", "Consumed", ["Closed"]),
    ]
    assert turns[0]["data"] == {"cents": 5}
    assert turns[0]["published"] == [{"type": "Deposited", "data": {"cents": -5, "balance": -5}}]
    assert turns[2]["transitions"] == ["Active -> Closed"]
    data = {"entries": [-5], "notes": {}}
    assert (await run("export")).lines == [
        {"key": KEY, "status": "Initialized", "version": 1, "revision": 3, "states": ["Closed"], "data": data}
    ]


async def test_reading_needs_only_a_prefix_and_prints_a_senders_text_as_text(stage):
    await stage.produce(event("a", "Fail", {"message": "[red]\x1b[2J\nrevision 9"}), deposit("a", 1))
    await stage.drain()
    stage.set(app="")
    lines = (await stage.run("history", KEY)).out.splitlines()
    assert len(lines) == 5
    assert lines[1].strip() == r"RuntimeError: [red]\x1b[2J\nrevision 9"
    assert "has no turn of" in (await stage.run("history", account["b"], code=1)).err


async def test_export_does_not_disturb_a_worker(stage, caplog):
    async with stage.worker():
        for cents in range(2):
            await stage.produce(deposit("a", cents))
            await stage.expect("notifications", cents + 1)
            assert (await stage.run("export")).lines[0]["revision"] == cents + 1
    assert caplog.text == ""


@pytest.mark.acceptance
async def test_a_send_that_times_out_says_that_no_worker_is_running(stage):
    finished = await stage.run("send", KEY, "Close", "--timeout", 3, code=1)
    assert "no worker is running. Start one with `stateflows worker`" in finished.err


@pytest.mark.acceptance
@pytest.mark.parametrize("listens", [False, True], ids=["closed port", "silent port"])
async def test_no_broker_is_reported_within_seconds(bare_stage, listens):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listens:
            own.listen()
        address = f"127.0.0.1:{own.getsockname()[1]}"
        began = time.monotonic()
        finished = await bare_stage.run("worker", "--bootstrap-servers", address, code=1)
    assert time.monotonic() - began < 20
    assert f"cannot reach Kafka at {address}" in finished.err and "stateflows local up" in finished.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["send", "Account/a", "Close"], "not a behavior key"),
        (["send", KEY, "Deposit", "{cents: 1}"], "must be JSON"),
        (["worker", "-A", "missing.py:app"], "there is no file missing.py"),
        (["worker", "-A", "missing:app"], "No module named 'missing'"),
        (["worker", "-A", "tests/support/bank.py:bank"], "did you mean tests/support/bank.py:app?"),
        (["export", "-b", "localhost"], "'localhost' is not host:port"),
        (["export", "--prefix", "a b"], "bad setting prefix"),
    ],
)
async def test_a_wrong_call_exits_2_with_its_cause(bare_stage, arguments, message):
    assert message in (await bare_stage.run(*arguments, code=2)).err


async def test_a_wrong_definition_is_reported_with_its_line(bare_stage):
    file = bare_stage.directory / "wrong.py"
    file.write_text("from stateflows_es import App, StateMachine\napp = App('a', [StateMachine('M')])\n")
    assert f"{file}:2: the machine needs one state" in (await bare_stage.run("worker", "-A", file, code=1)).err


async def test_a_state_directory_that_cannot_be_written(stage):
    (stage.directory / "file").touch()
    finished = await stage.run("worker", "--state-dir", stage.directory / "file" / "state", code=1)
    assert "set STATEFLOWS_STATE_DIR to another" in finished.err


async def test_an_export_that_cannot_be_written_fails_without_a_traceback(stage):
    await stage.produce(deposit("a", 1))
    await stage.drain()
    (stage.directory / "out").touch()
    with (stage.directory / "out").open("rb") as read_only:
        export = subprocess.run([*COMMAND, "export"], stdout=read_only, stderr=subprocess.PIPE, text=True)
    assert (export.returncode, export.stderr) == (1, "error: [Errno 9] Bad file descriptor\n")
