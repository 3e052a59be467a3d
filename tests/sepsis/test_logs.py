"""The example on files, with the test host and on Kafka."""

import asyncio
import json
import re
import sys
from subprocess import PIPE

import pytest

from examples.sepsis.__main__ import report, screen
from examples.sepsis.app import Alert, app
from examples.sepsis.entries import make_up, read_log
from stateflows_es import StateflowsError
from stateflows_es.testing import TestHost
from tests.sepsis.logs import as_expected, expected_alerts, expected_words, real_log
from tests.support.cluster import headers_of
from tests.support.stage import REPOSITORY

COLUMNS = {"instance_column": "case_id", "type_column": "activity"}
HEADER = "case_id,activity,timestamp,CRP\n"

slice_and_whole = pytest.mark.parametrize("count", [1500, pytest.param(None, id="whole", marks=pytest.mark.acceptance)])


async def run_example(*arguments, code=0):
    command = sys.executable, "-m", "examples.sepsis", *arguments
    process = await asyncio.create_subprocess_exec(*command, cwd=REPOSITORY, stdout=PIPE, stderr=PIPE)
    try:
        out, err = map(bytes.decode, await process.communicate())
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == code and "Traceback" not in err, out + err
    return err if code else out


@pytest.fixture
async def stage(bare_stage):
    bare_stage.use(app, "examples.sepsis.app:app")
    await bare_stage.create(partitions=1)
    bare_stage.spawn("worker")
    return bare_stage


@slice_and_whole
async def test_the_real_log_with_the_test_host(tmp_path, count):
    file, rows = real_log(tmp_path, count)
    async with TestHost(app) as host:
        tally, alerts = await screen(host.client, read_log(file, **COLUMNS))
        assert host.dead_letters() == []
    assert as_expected(alerts) == expected_alerts(rows)
    assert sum(alert.reading.case == "NA" for alert in alerts) == 12
    assert [line.split() for line in report(tally, alerts)] == expected_words(rows)


@slice_and_whole
async def test_the_real_log_on_kafka(stage, count):
    file, rows = real_log(stage.directory, count)
    assert [line.split() for line in (await run_example(file)).splitlines()] == expected_words(rows)
    records = [record for record in await stage.read("notifications") if headers_of(record).get("ce_type") == "Alert"]
    assert as_expected(Alert(**json.loads(record.value)) for record in records) == expected_alerts(rows)


def test_the_guide_shows_the_real_logs_result(tmp_path):
    [shown] = re.findall(r"^```text\n(.*?)^```", (REPOSITORY / "docs/sepsis.md").read_text(), re.S | re.M)
    assert [line.split() for line in shown.splitlines()] == expected_words(real_log(tmp_path)[1])


async def test_a_spreadsheets_file_is_read_once_a_flag_settles_its_dates(stage):
    file = stage.directory / "ward.csv"
    file.write_text("Case ID;Activity;Timestamp;lactic acid\nNA;Lactic acid;01/02/2030 10:00;2,5\n")
    assert re.match("Line 2: .* Pass --day-first or --month-first", await run_example(file, code=1))
    assert "2.5 in case NA\n" in await run_example(file, "--day-first")


async def test_a_log_without_rows_has_no_alerts(tmp_path):
    (file := tmp_path / "quiet.csv").write_text(HEADER)
    async with TestHost(app) as host:
        assert next(report(*await screen(host.client, read_log(file, **COLUMNS)))) == "0 entries, 0 alerts in 0 cases"


async def test_there_is_no_report_if_a_batch_is_refused_or_a_chunk_fails(monkeypatch):
    async with TestHost(app) as host:
        with pytest.raises(StateflowsError, match="not all entries were screened"):
            await screen(host.client, iter(["no entry"]))
        assert len(host.dead_letters()) == 1
        monkeypatch.setattr("examples.sepsis.app.Alert", None)
        with pytest.raises(StateflowsError, match="not all entries were screened"):
            await screen(host.client, make_up(stays=1))
        assert len(host.dead_letters()) == 2


async def test_a_missing_file_is_named():
    assert "nowhere.csv is not a file" in await run_example("nowhere.csv", code=2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Line 1: the file is empty"),
        (f"{HEADER}A,CRP,2030-01-01,high", "Line 2: 'high' in column 'CRP'"),
        (f"{HEADER}A,CRP,2030-01-01,-1", "Line 2: .* in column 'CRP': Input should be greater than or equal to 0"),
        (f"{HEADER}A,CPR,2030-01-01,5", "Line 2: column 'activity' holds 'CPR'"),
        (f"{HEADER}A,CRP,,5", "Line 2: .* column 'timestamp' needs a value"),
    ],
)
async def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, cause):
    (file := tmp_path / "bad.csv").write_text(text)
    async with TestHost(app) as host:
        with pytest.raises(StateflowsError, match=cause):
            await screen(host.client, read_log(file, **COLUMNS))
