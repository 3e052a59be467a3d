"""Random trees of sends, calls and joined calls, which begin in every place where a handler can run."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from pydantic import BaseModel

from stateflows_es import Aborted, Action, App, Event, OutcomeUnknown, Refused, Retry, StateMachine, Status, Target
from tests.hosted.support import SECOND


class Step(Event):
    n: int


class Guarded(Step): ...


class Enter(Step): ...


class Stumble(Step): ...


class Announce(Step): ...


class Listen(Event): ...


class Done(Event):
    n: int
    consumed: list[int]
    """Of the calls that it made."""


class Steps(BaseModel):
    done: list[int] = []


class Stumbled(Exception): ...


@dataclass
class Plan:
    how: str
    target: Target
    failures: int
    catches: bool
    gathers: bool
    pause: int
    children: list[int] = field(default_factory=list)


class Play:
    def __init__(self, rng, width):
        self.rng, self.plans, self.runs = rng, [], Counter()
        retry = Retry(attempts=2)
        node, stubborn = StateMachine("Node", data=Steps), StateMachine("Stubborn", data=Steps, retry=retry)
        for machine in (node, stubborn):
            state = machine.state("Open", initial=True)
            state.on(Step, do=self._step)
            state.on(Guarded, when=self._step, do=lambda ctx, event: None)
            state.on(Enter, to=state)
            state.on_entry(lambda ctx: self._step(ctx, ctx.trigger) if isinstance(ctx.trigger, Enter) else None)
            state.on(Stumble, do=_stumble)
            state.on(Stumbled, do=lambda ctx, error: self._perform(ctx, error.args[0]))
            state.on(Listen, do=lambda ctx, event: ctx.subscribe(self.herald[ctx.key[-12:]], Step))

        self.herald, self.fallback = Action("Herald"), Action("Fallback", data=Steps)
        self.light, child = Action("Light", data=Steps, stateless=True), Action("Child", data=Steps)

        @self.herald.run
        def announce(ctx, event: Announce):
            ctx.publish(Step(n=event.n))

        @self.fallback.run
        def stumble(ctx, event: Stumble):
            raise Stumbled

        @self.fallback.on_failure
        async def recover(ctx, event: Stumble, error):
            await self._perform(ctx, event.n)

        self.light.run(self._step)
        child.run(self._step)

        self.timed, self.deferring = StateMachine("Timed", data=Steps), StateMachine("Deferring", data=Steps)
        waiting = self.timed.state("Waiting", initial=True)
        waiting.after(SECOND, to=self.timed.state("Rung"), do=lambda ctx: self._perform(ctx, int(ctx.instance)))
        waiting.on(Step, do=lambda ctx, event: None)
        early, late = self.deferring.state("Early", initial=True), self.deferring.state("Late")
        early.defer(Step)
        early.after(SECOND, to=late)
        late.on(Step, do=self._step)
        self.hosting = StateMachine("Hosting")
        idle, busy = self.hosting.state("Idle", initial=True), self.hosting.state("Busy")
        idle.on(Step, to=busy)
        busy.embed(child, start=lambda ctx: Step(n=int(ctx.instance)))

        self.nodes = [machine[str(n)] for machine in (node, stubborn) for n in range(width)]
        others = [self.herald, self.fallback, self.light, self.timed, self.deferring, self.hosting]
        self.app = App("play", [node, stubborn, *others])

    def opening(self):
        """Plans a new tree, and gives the event that starts it, with its target."""
        n = self._plan("root", 0)
        node, name = self.plans[n].target, str(n)
        if node not in self.nodes:
            return node, Step(n=n)
        return self.rng.choice(
            [(node, kind(n=n)) for kind in (Step, Step, Step, Guarded, Enter, Stumble)]
            + [(self.herald[node.key[-12:]], Announce(n=n)), (self.fallback[name], Stumble(n=n))]
            + [(machine[name], Step(n=n)) for machine in (self.timed, self.deferring, self.hosting)]
        )

    def check(self, host):
        published = host.published(Done)
        done = {event.n: event.consumed for event in published}
        assert len(done) == len(published), "a step has committed twice"
        for node in self.nodes:
            assert host.data(node).done == [event.n for event in host.published(Done, by=node)]
        lost = [letter for letter in host.dead_letters() if letter.status in (Status.FAILED, Status.ABORTED)]
        assert lost == host.dead_letters()
        assert not [letter.error for letter in lost if "Cancelled" in letter.error or "other data" in letter.error]
        for n, plan in enumerate(self.plans):
            assert plan.how != "root" or self.runs[n], n
            for child in plan.children:
                how, is_consumed = self.plans[child].how, child in done.get(n, ())
                if how == "join":
                    assert (child in done) == is_consumed, (n, child)
                elif how == "call":
                    assert child in done or not is_consumed, (n, child)
                else:
                    assert (self.runs[child] > 0) == (n in done), (n, child)
        return Counter(self.plans[n].how for n in done)

    def _plan(self, how, depth):
        rng, n = self.rng, len(self.plans)
        target = rng.choice([*self.nodes, self.light[""]])
        failures = rng.choice([0] * 12 + [1, 1, 1000])
        self.plans.append(
            plan := Plan(how, target, failures, rng.random() < 0.7, rng.random() < 0.3, rng.randrange(20))
        )
        for _ in range(rng.randint(depth == 0, max(3 - depth - (depth > 0), 0))):
            plan.children.append(self._plan(rng.choice(["join"] * 4 + ["call", "send"]), depth + 1))
        return n

    async def _step(self, ctx, event: Step):
        await self._perform(ctx, event.n)
        return True if isinstance(event, Guarded) else None

    async def _perform(self, ctx, n):
        plan, consumed = self.plans[n], []
        self.runs[n] += 1
        assert self.runs[n] < 1000, "it starts over for ever"
        reaches = (self._reach(ctx, child, plan.catches, consumed) for child in plan.children)
        if plan.gathers:
            await asyncio.gather(*reaches)
        else:
            for reach in reaches:
                await reach
        for _ in range(plan.pause):
            await asyncio.sleep(0)
        if plan.failures:
            plan.failures -= 1
            raise ConnectionError
        ctx.data.done.append(n)
        ctx.publish(Done(n=n, consumed=consumed))

    async def _reach(self, ctx, n, catches, consumed):
        plan = self.plans[n]
        if plan.how == "send":
            ctx.send(plan.target, Step(n=n))
            return
        try:
            if (await ctx.call(plan.target, Step(n=n), join=plan.how == "join")).status is Status.CONSUMED:
                consumed.append(n)
        except (Refused, OutcomeUnknown, Aborted):
            if not catches:
                raise


def _stumble(ctx, event):
    raise Stumbled(event.n)
