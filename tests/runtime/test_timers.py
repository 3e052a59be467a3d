"""Timers and schedules outlive their worker, and need no traffic to fire."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support import depot
from tests.support.waiting import until

# One is due every quarter of a second, so some fall into each phase of the test however slow the machine is.
LADDER = [number / 4 for number in range(1, 600)]


def now():
    return datetime.now(UTC)


@pytest.mark.parametrize("wiped", [False, True], ids=["cache kept", "cache wiped"])
async def test_b_41_b_43_what_was_armed_before_sigkill_fires_once_and_never_early(stage, wiped):
    stage.use(depot.app, "tests.support.depot:app")
    stage.set(session_timeout=2, snapshot_turns=500)
    first = stage.spawn("worker")
    await until(lambda: "default instance" in first.log)
    began = now()
    scheduled = [began + timedelta(seconds=seconds) for seconds in LADDER]
    await stage.produce(
        *((depot.alarm[f"timer{seconds}"].key, {"type": "Wind", "data": {"seconds": seconds}}) for seconds in LADDER),
        *(
            (depot.alarm["shared"].key, {"type": "Ring", "scheduleat": due, "data": {"due": due}})
            for due in map(datetime.isoformat, scheduled)
        ),
    )

    async def all_armed():
        instances = await stage.export()
        dues = [line["data"]["due"] for name, line in instances.items() if name.startswith("timer")]
        return instances.get("shared", {}).get("revision", 0) >= len(LADDER) and len(dues) == len(LADDER) and dues

    armed = sorted(map(datetime.fromisoformat, await until(all_armed)))
    first.kill()
    first.wait()
    killed = now()
    if wiped:
        stage.wipe_disk()
    await until(lambda: all(any(killed < due < now() for due in dues) for dues in (armed, scheduled)))

    second = stage.spawn("worker")
    await until(lambda: "default instance" in second.log)
    returned, traffic = now(), await stage.bounds("events")

    async def rung(kind):
        records = await stage.read("notifications")
        return [depot.Rang.model_validate_json(record.value) for record in records if kind in record.key]

    async def have_rung_since_the_return():
        return all([any(rang.due > returned for rang in await rung(kind)) for kind in (b"timer", b"shared")])

    await until(have_rung_since_the_return)
    second.terminate()
    assert second.wait(30) == 0
    assert await stage.bounds("events") == traffic
    for kind, dues in (b"timer", armed), (b"shared", scheduled):
        rings = await rung(kind)
        assert [rang.due for rang in rings] == dues[: len(rings)]
        assert all(rang.at >= rang.due for rang in rings)
