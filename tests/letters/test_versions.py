"""Letters, pauses and waits, with two versions of a definition."""

from stateflows_es import Status
from stateflows_es.model.events import Migrate, Repair
from tests.letters.support import redrive, still_open
from tests.versions.support import Remark, hosting, order, shop, simple


def broken():
    machine = order()
    machine.state("Open", initial=True).on(Remark, do=lambda ctx, remark: 1 / 0)
    return machine


async def test_a_migration_passes_a_pause_and_does_not_move_the_instance_on_but_a_repair_does():
    first = broken()
    async with hosting(first) as host:
        migrated, repaired = (host.client[first[name]] for name in "ab")
        for handle in migrated, repaired:
            await handle.initialize()
            await handle.send(Remark(text="failed"))
            await handle.pause()
            await handle.post(Remark(text="behind"))
        old, new = broken(), simple(2)
        new.migrate(old)(lambda data: data)
        await host.restart(shop(old, new))
        assert (await migrated.send(Migrate(to=2))).status is Status.CONSUMED
        repair = Repair(operator="ann", reason="by hand", data={"notes": ["failed"]})
        assert (await repaired.send(repair)).status is Status.CONSUMED

        assert "moved on" in (await redrive(host, first["b"]))[1]
        assert await redrive(host, first["a"]) == ("Consumed", "Consumed")
        await migrated.resume()
        await host.settle()
        assert host.data(first["a"]).notes == ["failed", "behind"]


async def test_a_letter_stays_open_while_its_version_is_missing():
    first = broken()
    async with hosting(first) as host:
        handle = host.client[first["a"]]
        await handle.initialize()
        await handle.send(Remark(text="failed"))
        await host.restart(shop(simple(2)), accept=True)
        await handle.post(Remark(text="behind"))
        assert await redrive(host, first["a"]) == ("Failed", "Undelivered")
        assert [(event.state, event.moved_on) for event in still_open(host)] == [("dead", False), ("waiting", False)]

        await handle.pause()
        await host.restart(shop(simple(1)))
        assert await redrive(host, first["a"]) == ("Consumed", "Consumed")
        await handle.resume()
        await host.settle()
        assert (host.data(first["a"]).notes, still_open(host)) == (["failed", "behind"], [])
