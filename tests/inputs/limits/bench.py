"""A machine whose handler a trial writes."""

from typing import Any

from pydantic import BaseModel, Field

from stateflows_es import App, Event, Request, StateMachine
from stateflows_es.testing import TestHost
from tests.hosted.support import START
from tests.inputs.limits.trial import lettered, said_in


class Do(Request[str]):
    text: str = ""
    value: Any = None
    numbers: tuple[int, ...] = ()
    named: dict[str, int] = Field(default_factory=dict)


class Note(Event):
    text: str = ""


class Texts(BaseModel):
    texts: list[str] = []


class Bench:
    def __init__(self, handler=lambda ctx, event: None, **options):
        self.machine = StateMachine("Bench", data=Texts, publish_info=False, **options)
        self.idle = self.machine.state("Idle", initial=True)
        self.idle.on(Do, do=handler)
        self.idle.on(Note)
        self.one = self.machine["1"]

    def host(self, app=None, **options):
        return TestHost(app or App("bench", [self.machine]), now=START, partitions=1, turn_timeout=170, **options)

    async def send(self, event=None, **options):
        async with self.host() as host:
            return said_in(await host.client[self.one].send(event or Do(), **options))

    async def post(self, value, key=None, headers=None):
        async with self.host() as host:
            await host.post_raw(key or self.one.key, value, headers=headers)
            return await lettered(host)


def note(length):
    return Note(text="x" * length)
