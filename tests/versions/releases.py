"""Three releases of one app, for workers and commands."""

from pydantic import BaseModel

from stateflows_es import Entity, Event
from tests.versions.support import Diary, Remark, Retreat, shop, simple


class Counted(Diary):
    count: int = 0


v1, v2 = simple(), simple(2, "Begun", data=Counted)


@v2.migrate(v1, states={v1.only: v2.only})
def count_notes(old):
    if "loud" in old.notes:
        print("counting")
    if "poison" in old.notes:
        raise ValueError("it cannot be counted")
    return Counted(notes=old.notes, count=len(old.notes))


v1.state("Shut")
v2.state("Shut")
old, both, new = shop(v1), shop(v1, v2), shop(v2)
changed = shop(simple(state="Renamed"))
pinned = shop(v1, v2, start_on={"Order": 1})

# Only the first of these takes a retreat.
wide, narrow = simple(), simple(2)
wide.only.on(Retreat, to=wide.only)
narrow.migrate(wide)
narrowing = shop(wide, narrow, start_on={"Order": 1})


class Comment(Event):
    line: int


class RemarkInWords(BaseModel):
    words: list[str]


class Jot(Event): ...


# These have a related entity, and read two earlier forms of a remark.
pad, host1, host2 = Entity("Pad", data=Diary), simple(), simple(2, data=Counted)
pad.mutation(Jot)(lambda data, jot: data.notes.append("jotted"))
own_pad = host1.entity(pad)
host2.entity(pad)
host2.migrate(host1)(count_notes)
family = shop(host1, host2, start_on={"Order": 1})
family.upcaster(Comment, to=Remark)(lambda old: Remark(text=f"line {old.line}"))
family.upcaster(RemarkInWords, to=Remark)(lambda old: Remark(text=" ".join(old.words)))
