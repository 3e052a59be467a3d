"""Whatever mix of failures, retries, holds, crashes and restarts, each event ends once and in its order."""

import asyncio
import logging
import random
from collections import Counter

from stateflows_es import Retry
from stateflows_es.runtime import schedule
from tests.hosted.support import DAY, SECOND, Desk, Noted, Risk, note, stored


class FlakyDesk(Desk):
    def __init__(self, rng):
        retry = rng.choice([None, Retry(attempts=2, delay=0 * SECOND), Retry(attempts=3)])
        super().__init__(retry=retry, on_failure=rng.choice(["skip", "hold", "hold"]))
        self.rng = rng
        self.open.on(OSError, when=lambda *_: rng.random() < 0.2, do=lambda ctx, _: self.risk(ctx, "caught"))
        self.open.every(7 * SECOND, when=lambda ctx: self.broken, do=lambda ctx: self.risk(ctx, f"tick {ctx.event_id}"))

    def risk(self, ctx, text):
        return self._later(ctx, text) if self.rng.random() < 0.5 else self._now(ctx, text)

    async def _later(self, ctx, text):
        await ctx.run(asyncio.sleep, 0)
        self._now(ctx, text)

    def _now(self, ctx, text):
        note(ctx, text)
        if self.broken and self.rng.random() < 0.35:
            raise ConnectionError


async def live(seed):
    rng = random.Random(seed)
    desk, seen = FlakyDesk(rng), Counter()
    posted = {desk.machine[name]: [] for name in "abc"}
    scheduled = []
    host = desk.host(partitions=2)
    host._worker._settings = host._worker._settings.model_copy(update={"mailbox_events": 2, "snapshot_turns": 30})
    async with host:
        for step in range(100):
            target = rng.choice(list(posted))
            handle, roll = host.client[target], rng.random()
            if roll < 0.5:
                for part in range(rng.randint(1, 3)):
                    posted[target].append(f"event {step}.{part}")
                    await handle.post(Risk(text=posted[target][-1]))
            elif roll < 0.6:
                scheduled.append(f"scheduled {step}")
                record = f'{{"type": "Risk", "scheduleafter": {step % 9}, "data": {{"text": "{scheduled[-1]}"}}}}'
                await host.post_raw(target.key, record)
            elif roll < 0.7:
                await host.advance(rng.randint(0, 9) * SECOND)
            elif roll < 0.8:
                host.crash_before_commit()
            elif roll < 0.85:
                await host.restart(after=rng.choice([0, 20]) * SECOND)
            else:
                command = rng.choice(["resume", "discard"])
                held = (await handle.status()).held
                seen[command] += await getattr(handle, command)() and held is not None
        desk.broken = False
        for target in posted:
            await host.client[target].resume()
        await host.advance(30 * SECOND)
        for target in posted:
            await host.client[target].finalize()
        await host.restart(after=DAY)
        assert stored(host) == {"instance"}

    ran = Counter(noted.text for noted in host.published(Noted) if noted.text != "caught")
    assert set(ran.values()) == {1}
    letters = [(letter.data["text"], letter.held) for letter in host.dead_letters() if letter.type == "Risk"]
    assert not [text for text, held in letters if text in ran and not held]
    expected = {*scheduled, *(text for texts in posted.values() for text in texts)}
    assert {text for text in ran if not text.startswith("tick")} | {text for text, _ in letters} == expected
    for target, texts in posted.items():
        in_order = [noted.text for noted in host.published(Noted, target)]
        assert [text for text in in_order if text in texts] == [text for text in texts if text in ran]
    return seen + Counter(letters=len(letters), ticks=sum(text.startswith("tick") for text in ran))


async def test_each_event_runs_once_and_in_order_or_is_a_dead_letter(monkeypatch, caplog):
    caplog.set_level(logging.ERROR, "stateflows")
    monkeypatch.setattr(schedule, "_WINDOW", 2)
    seen = sum([await live(seed) for seed in range(10)], Counter())
    assert min(seen[kind] for kind in ("resume", "discard", "letters", "ticks")) >= 5, seen
