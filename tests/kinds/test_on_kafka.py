"""Both kinds under the commands, on a real broker."""

import asyncio

from tests.kinds import depot
from tests.kinds.depot import relay, shelf, tally
from tests.kinds.support import Free, Hold


async def test_load_send_status_history_and_export(bare_stage, tmp_path):
    stage, run = bare_stage, bare_stage.run
    stage.use(depot.app, "tests.kinds.depot:app")
    await stage.create(partitions=2)
    (rows := tmp_path / "rows.csv").write_text("sku,what,count\na,Stock,2\na,Stock,3\n")
    columns = "--instance-column", "sku", "--type-column", "what"
    loads = ("Action/Relay", "Entity/Shelf")
    await asyncio.gather(*(run("load", rows, "--behavior", name, "--name", name, *columns) for name in loads))
    await stage.drain()

    stage.wipe_disk()
    async with stage.worker(), stage.client() as client:
        await client[shelf["a"]].send(Hold(count=4))
        assert await client[shelf["a"]].projection(Free) == Free(count=6)
        read, status, history, export = await asyncio.gather(
            run("send", shelf["a"].key, "FieldStateRequest", '{"name": "free"}', "--json"),
            run("status", shelf["a"].key),
            run("history", relay["a"].key, "--json"),
            run("export"),
        )
    assert read.lines[0]["response"] == {"name": "free", "value": 6}
    assert "expects: Stock, Hold" in status.out
    assert [(turn["data"], len(turn["sent"])) for turn in history.lines] == [({"count": 2}, 2), ({"count": 3}, 2)]
    lines = {line["key"]: line for line in export.lines}
    assert lines.keys() == {shelf["a"].key, tally["a"].key}
    assert lines[tally["a"].key]["data"] == {"texts": ["2", "3"]}
    assert (lines[shelf["a"].key]["revision"], lines[shelf["a"].key]["data"]["free"]) == (5, 6)
    assert "state_data" not in lines[shelf["a"].key]
