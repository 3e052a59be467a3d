"""Seeded random activities with nested scopes, whose output does not depend on the order in which branches run."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from random import Random

from pydantic import BaseModel

from stateflows_es import Activity, App


class Item(BaseModel):
    value: int
    laps: int = 0


class Rate(BaseModel):
    """Goes into scopes beside the chunked items."""

    value: int


class Tally(BaseModel):
    seen: dict[str, int] = {}


@dataclass
class Trace:
    """What has really run, committed or not."""

    firings: Counter = field(default_factory=Counter)
    """By idempotency key."""
    hooks: Counter = field(default_factory=Counter)
    kinds: Counter = field(default_factory=Counter)


@dataclass
class End:
    """Where the next block is attached."""

    node: object
    is_steady: bool
    """Its tokens come in the same groups in every run."""
    is_single: bool
    """It fires once in its frame."""


class Builder:
    def __init__(self, seed, trace):
        self.random, self.trace, self.numbers = Random(seed), trace, count()
        self.activity = Activity("Random", data=Tally, publish_info=False)
        end = End(self.activity.input(Item), True, False)
        end = self.chain(self.activity, self.scope(self.activity, end, 0), 0)
        end.node.flow(Item, to=self.activity.output(Item))
        self.app = App("random", [self.activity])

    def name(self, kind):
        self.trace.kinds[kind] += 1
        return f"{kind}{next(self.numbers)}"

    def note(self, ctx, items):
        self.trace.firings[ctx.idempotency_key] += 1
        ctx.data.seen[ctx.node] = ctx.data.seen.get(ctx.node, 0) + len(items)

    def action(self, scope, change, kind="map"):
        def plain(ctx, items: list[Item], rates: list[Rate] = ()) -> list[Item]:
            self.note(ctx, items)
            return change(ctx, items, sum(rate.value for rate in rates))

        async def slow(ctx, items: list[Item], rates: list[Rate] = ()) -> list[Item]:
            for _ in range(items[0].value % 3 if items else 0):
                await asyncio.sleep(0)
            return plain(ctx, items, rates)

        body = self.random.choice([plain, slow, slow])
        return scope.action(body, name=self.name(kind), reentrant=self.random.random() < 0.3)

    def mapper(self, scope):
        step = self.random.randrange(1, 50)
        return self.action(scope, lambda ctx, items, rate: [Item(value=3 * i.value + step + rate) for i in items])

    def chain(self, scope, end, depth):
        for _ in range(self.random.randrange(1, 3)):
            blocks = [self.map, self.decide, self.fork, self.loop, *[self.scope] * (3 if depth < 2 else 0)]
            blocks += [self.add_up] * end.is_steady + [self.join] * (2 * end.is_single)
            end = self.random.choice(blocks)(scope, end, depth)
        return end

    def map(self, scope, end, depth):
        node = self.mapper(scope)
        flow = end.node.flow(Item, to=node)
        if self.random.random() < 0.5:
            flow.when(lambda ctx, item: item.value % 7).transform(lambda ctx, item: Item(value=item.value + 1))
        return End(node, end.is_steady, end.is_single)

    def add_up(self, scope, end, depth):
        def total(ctx, items, rate):
            return [Item(value=sum(item.value for item in (*items, *ctx.selection(Item))))]

        end.node.flow(Item, to=(node := self.action(scope, total, "sum")))
        return End(node, True, end.is_single)

    def decide(self, scope, end, depth):
        decision, merge = scope.decision(self.name("decision"), Item), scope.merge(self.name("merge"))
        end.node.flow(Item, to=decision)
        even, odd = self.mapper(scope), self.mapper(scope)
        decision.flow(to=even, when=lambda ctx, item: item.value % 2 == 0)
        decision.flow(to=odd, otherwise=True)
        even.flow(Item, to=merge)
        odd.flow(Item, to=merge)
        return End(merge, end.is_steady, False)

    def fork(self, scope, end, depth, kind="merge"):
        fork, meet = scope.fork(self.name("fork")), getattr(scope, kind)(self.name(kind))
        end.node.flow(Item, to=fork)
        for branch in self.mapper(scope), self.mapper(scope):
            fork.flow(to=branch)
            branch.flow(Item, to=meet)
        return End(meet, end.is_steady, kind == "join")

    def join(self, scope, end, depth):
        return self.fork(scope, end, depth, "join")

    def loop(self, scope, end, depth):
        merge, again = scope.merge(self.name("loop")), scope.decision(self.name("again"), Item)
        lap = self.action(scope, lambda ctx, items, rate: [Item(value=i.value + 1, laps=i.laps + 1) for i in items])
        out = self.mapper(scope)
        end.node.flow(Item, to=merge)
        merge.flow(Item, to=lap)
        lap.flow(Item, to=again)
        again.flow(to=merge, when=lambda ctx, item: item.laps < 3 and item.value % 3)
        again.flow(to=out, otherwise=True)
        return End(out, end.is_steady, False)

    def scope(self, outer, end, depth):
        random = self.random
        kind, interleave = random.choice(["structured", "iterative", "parallel"]), random.random() < 0.25
        name = self.name(kind)
        if kind == "structured":
            inner = outer.structured(name, interleave=interleave)
            start = End(inner.input(Item), end.is_steady, not interleave)
        else:
            limit = {"max_concurrency": random.choice([-1, 1, 2])} if kind == "parallel" else {}
            size = random.randrange(1, 4) if end.is_steady else 1
            inner = getattr(outer, kind)(name, Item, chunk_size=size, interleave=interleave, **limit)
            start = End(inner.input(Item), True, True)
        self.trace.kinds["interleave"] += interleave
        self.trace.kinds["nested"] += depth > 0
        for hook, label in (inner.on_init, "init"), (inner.on_finalize, "finalize"):
            hook(lambda ctx, label=label: self.note_hook(ctx, label, end.is_steady and not interleave))
        if kind != "structured" and end.is_single and random.random() < 0.5:
            end = self.split(outer, end)
            start = self.with_rate(outer, inner, end, start)
        end.node.flow(Item, to=inner)
        last = self.chain(inner, start, depth + 1)
        # An interleaved scope's groups come out as one or as several, and a merge's in either order.
        is_steady = end.is_steady and not interleave and last.is_steady and last.is_single
        if random.random() < 0.2:
            last.node.flow(Item, to=(beyond := outer.merge(self.name("leaving"))))
            return End(beyond, last.is_steady, False)
        ends_early = kind == "iterative" and is_steady and random.random() < 0.5
        last = self.split(inner, last) if ends_early else last
        last.node.flow(Item, to=inner.output(Item))
        if ends_early:
            self.trace.kinds["final"] += 1
            last.node.then(inner.final(), when=lambda ctx: ctx.selection(Item)[0].value % 4 == 3)
        return End(inner, is_steady, end.is_single and is_steady)

    def split(self, scope, end):
        """A pin gives no control, and a merge or a join has only one flow."""
        end.node.flow(Item, to=(fork := scope.fork(self.name("split"))))
        return End(fork, end.is_steady, end.is_single)

    def with_rate(self, outer, inner, end, start):
        rate = outer.action(lambda ctx: Rate(value=5), name=self.name("rate"), produces=[Rate])
        end.node.then(rate)
        rate.flow(Rate, to=inner)
        node = self.mapper(inner)
        start.node.flow(Item, to=node)
        inner.input(Rate).flow(to=node)
        return End(node, True, True)

    def note_hook(self, ctx, label, is_steady):
        self.trace.firings[ctx.idempotency_key] += 1
        self.trace.hooks[label, ctx.node, is_steady] += 1
