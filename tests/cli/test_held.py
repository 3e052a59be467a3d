"""An operator finds held instances, and releases them."""

import pytest

from tests.support import depot
from tests.support.cluster import headers_of, values_of


@pytest.mark.acceptance
async def test_held_instances_outlive_their_worker_and_are_resumed_or_discarded(wide_stage):
    stage = wide_stage
    stage.use(depot.app, "tests.support.depot:app")
    missing, present = stage.directory / "missing", stage.directory / "present"
    present.write_text("behind")
    a, b, c = keys = [depot.truck[name].key for name in "abc"]
    await stage.produce(
        *((key, {"type": "Initialize"}) for key in keys),
        *((key, {"type": "Load", "id": "first", "data": {"file": str(missing)}}) for key in keys),
        *((key, {"type": "Load", "data": {"file": str(present)}}) for key in keys),
    )
    log = (await stage.run("worker", "--until-idle")).err
    assert (log.count("attempt 1 of 2"), log.count("is held until")) == (3, 3)
    assert "default instance host/StateMachine/Truck/: Initialize ended Initialized" in log
    assert [headers_of(letter)["dl_held"] for letter in await stage.read("dead-letters")] == ["true"] * 3
    assert await stage.read("notifications") == []
    assert [name for name, line in sorted((await stage.export()).items()) if "held" in line] == list("abc")

    stage.wipe_disk()
    missing.write_text("first")
    async with stage.worker():
        assert "held by: Load first, which ended Failed" in (await stage.run("status", a)).out
        assert (await stage.run("dead-letters", "discard", a, "--yes")).out.startswith(f"{a}: discarded: Load first")
        assert "is not held" in (await stage.run("resume", a, code=1)).err
        assert "no such instance" in (await stage.run("resume", "--version", 2, code=1)).err
        resumed = await stage.run("resume", "--behavior", "Truck", "--since", "2020-01-01", "--json")
        assert sorted((line["key"], line["result"]) for line in resumed.lines) == [(b, "resumed"), (c, "resumed")]
        records = await stage.expect("notifications", 5)
    loaded = {key: [note["text"] for note in values_of(r for r in records if r.key.decode() == key)] for key in keys}
    assert loaded == {a: ["behind"], b: ["first", "behind"], c: ["first", "behind"]}
    history = (await stage.run("history", b)).out
    assert "ran Path.read_text: FileNotFoundError" in history and 'ran Path.read_text: "first"' in history


async def test_a_release_needs_a_key_or_a_selection_and_not_both(bare_stage):
    for arguments in ["resume"], ["dead-letters", "discard", "host/StateMachine/Truck/a", "--version", 1]:
        assert "either an instance's key" in (await bare_stage.run(*arguments, code=2)).err
