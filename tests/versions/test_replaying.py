"""Migrations, repairs and upcast events replay as they ran."""

from stateflows_es import StateMachine
from stateflows_es.testing import TestHost
from tests.replay.support import differences
from tests.versions.support import HOUR, Diary, Proceed, Remark, migrate, note_remark, noting, order, repair, shop


class Comment(Remark): ...


def release(mark="migrated"):
    v1, v2, child = order(), order(2), StateMachine("Packer")
    child.state("Busy", initial=True)
    old, new, shut = v1.state("Old", initial=True), v2.state("New", initial=True), v2.state("Shut")
    old.defer(Remark)
    old.after(3 * HOUR, do=noting("kept"))
    new.after(3 * HOUR, do=noting("kept"))
    new.every(HOUR, do=noting("added"))
    new.on(Remark, do=note_remark)
    shut.embed(child)
    shut.on(Proceed, to=new)
    v2.migrate(v1, states={old: new})(lambda data: Diary(notes=[mark]))
    app = shop(v1, v2, start_on={"Order": 1})
    app.upcaster(Comment, to=Remark)(lambda comment: Remark(text=comment.text.upper()))
    return app


async def test_the_same_code_finds_nothing_and_a_changed_migration_is_found():
    one = order()["1"]
    async with TestHost(release()) as host:
        await host.client[one].send(Comment(text="a"))
        await host.advance(HOUR / 2)
        assert [await migrate(host, one, 3), await migrate(host, one)] == [
            "Rejected: this worker has no version 3",
            "Consumed: ",
        ]
        await host.advance(3 * HOUR)
        assert host.data(one).notes == ["migrated", "A", "added", "added", "kept", "added"]
        assert "has no state" in await repair(host, one, states=["Shot"])
        assert await repair(host, one, {"notes": []}, ["Shut"]) == "Consumed: "
        await host.client[one].send(Proceed())
        await host.advance(HOUR)
        assert await differences(host) == []
        [difference] = await differences(host, release("otherwise"))
        assert (difference.key, difference.revision) == (one.key, 3)
