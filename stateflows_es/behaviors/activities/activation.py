"""A firing as its user's functions see it: its tokens, its output, and a turn of its own that shares the data."""

from __future__ import annotations

import types
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from inspect import isawaitable
from itertools import islice
from typing import Any, NoReturn, TypeVar

from msgspec.structs import replace

from stateflows_es.behaviors.activities import values
from stateflows_es.behaviors.activities.graph import Node
from stateflows_es.behaviors.activities.kinds import Kinds, Token, Types, fits, names_in
from stateflows_es.behaviors.activities.marking import Firing
from stateflows_es.behaviors.activities.signatures import Parameter
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.hooks import Step, observe
from stateflows_es.behaviors.port import Port
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import UsageError
from stateflows_es.model.tokens import token_types

T = TypeVar("T")

# One firing's output is never split between commits, and a commit has a deadline.
MAX_OUTPUT_TOKENS = 250_000
MAX_OUTPUT_BYTES = 64 << 20


class Activation:
    __slots__ = (
        *("_bad_write", "_firing", "_guards_data", "_holder", "_kinds", "_output_bytes", "ctx", "event_turn"),
        *("failed_node", "id", "is_streamed", "node", "output", "turn"),
    )

    def __init__(self, firing: Firing, kinds: Kinds, is_live: bool) -> None:
        self.event_turn = outer = firing.cause.turn
        self._holder = outer.whole or outer
        self.turn: Turn = replace(
            outer,
            whole=self._holder,
            activation=self,
            now=outer.clock() if firing.cause.is_streamed else outer.now,
            data=None,
            random=None,
            ids_made=0,
            calls_made={},
            is_interrupted=False,
            in_task=False,
        )
        self.ctx: Context[Any] = Context(self.turn)
        self.id = firing.id
        self.node = firing.node.name
        self.failed_node: str | None = None
        self.is_streamed = firing.cause.is_streamed
        self.output: list[Token] = []
        self._output_bytes = 0
        self._firing = firing
        self._kinds = kinds
        self._guards_data = is_live
        self._bad_write: Exception | None = None

    def tokens(self, wanted: Sequence[Any]) -> list[Any]:
        return _values(self._firing.tokens, token_types(wanted))

    def selection(self, wanted: Sequence[Any]) -> list[Any]:
        chunk = next((frame.selection for frame in self._firing.frame.outwards() if frame.selection), ())
        return _values(chunk, token_types(wanted))

    def add_output(self, output: Sequence[object]) -> None:
        if len(self.output) + len(output) <= MAX_OUTPUT_TOKENS:
            tokens = list(filter(None, map(self._kinds.token, output)))
            self._output_bytes += sum(len(token.data) for token in tokens)
            if self._output_bytes <= MAX_OUTPUT_BYTES:
                self.output += tokens
                return
        limits = f"{MAX_OUTPUT_TOKENS:,} tokens, with {MAX_OUTPUT_BYTES >> 20} MiB"
        raise UsageError(f"{self.node} outputs too much at once: a firing may give {limits}. Split it into chunks")

    def output_by_hand(self, output: Sequence[object]) -> None:
        node = self._firing.node
        is_declared = node.kind == "action" and (node.produces or node.signature.gives is not None)
        if is_declared and self.failed_node is None:
            check_declared(node, output, node.signature.gives or (), "output")
        self.add_output(output)

    def pass_on(self, wanted: Sequence[Any]) -> None:
        kinds = token_types(wanted) if wanted else None
        self.output += [token for token in self._firing.tokens if kinds is None or fits(token.kind, kinds)]

    def arguments(self, parameters: Iterable[Parameter]) -> dict[str, object]:
        """For a body. A parameter with a default keeps it if it has no token."""
        arguments: dict[str, object] = {}
        for name, wanted, takes_several, is_required in parameters:
            found = _values(self._firing.tokens, wanted)
            if found or is_required:
                if not takes_several and len(found) != 1:
                    kind = names_in(wanted)
                    raise UsageError(
                        f"{self.node} takes one {kind} as {name}, and has {len(found)}; annotate it list[{kind}]"
                    )
                arguments[name] = found if takes_several else found[0]
        return arguments

    async def call(self, function: Callable[..., object], /, *arguments: object, **tokens: object) -> object:
        """Runs a user's function. Once the firing is cancelled, it raises instead of giving the result."""
        if self._firing.is_cancelled:
            raise Cancelled
        result = self._step(function, self.ctx, *arguments, **tokens)
        if isawaitable(result):
            if not self.turn.in_task:
                await self.turn.move_to_task(result)
            result = await self._stepwise(result)
        if isinstance(result, Iterator):
            result = self._step(list, islice(result, MAX_OUTPUT_TOKENS + 1))
        if self._firing.is_cancelled:
            raise Cancelled
        if self._bad_write is not None:
            error, self._bad_write = self._bad_write, None
            raise error
        return result

    def observe(self, step: tuple[Any, ...], perform: Callable[..., Awaitable[T]], *arguments: object) -> Awaitable[T]:
        """`step` has the arguments of a `Step`, which is made only for observers."""
        if not self.turn.observers:
            return perform(*arguments)
        return observe(self.turn, self.ctx, Step(*step), partial(perform, *arguments))

    def end(self) -> None:
        """Unties its cycles, or its tokens would wait for the garbage collector. A cancelled body may still run."""
        self.turn.ended = True
        if not self._firing.is_cancelled:
            self._firing.activation = self._firing.stop = None
            del self.turn, self.ctx

    def void(self) -> None:
        """From now on, whatever it writes, sends or publishes goes nowhere (AC-38)."""
        turn, port = self.turn, _DeadEnd()
        port.services, port.app = turn.port.services, turn.port.app
        turn.port, turn.is_interrupted, self.event_turn = port, True, turn
        turn.publications, turn.sends, turn.schedules = [], [], {}
        self._guards_data = False

    def _step(self, function: Callable[..., T], /, *arguments: object, **tokens: object) -> T:
        """On a stream, a step that leaves the data unstorable is undone, with what it has sent and published."""
        if not self._guards_data:
            return function(*arguments, **tokens)
        turn = self.turn
        publications, sends, schedules = len(turn.publications), len(turn.sends), len(turn.schedules)
        try:
            return function(*arguments, **tokens)
        finally:
            if self._guards_data and turn.data is not None:
                try:
                    values.keep(self._holder)
                except Exception as error:
                    self._bad_write = self._bad_write or error
                    del turn.publications[publications:], turn.sends[sends:]
                    while len(turn.schedules) > schedules:
                        turn.schedules.popitem()

    @types.coroutine
    def _stepwise(self, body: Awaitable[object]) -> Generator[Any, Any, object]:
        """Between two awaits nothing else runs, so what happens to the data there is this body's doing."""
        steps: Generator[Any, Any, object] = body if isinstance(body, Generator) else body.__await__()
        resume: Callable[[], object] = partial(steps.send, None)
        while True:
            self.turn.ended |= self._holder.ended
            try:
                if self._firing.is_cancelled:
                    with self._undoing_writes():
                        awaited = resume()
                else:
                    awaited = self._step(resume)
            except StopIteration as end:
                return end.value
            try:
                resume = partial(steps.send, (yield awaited))
                if self._bad_write is not None:  # It must not go on as if its write stood.
                    resume = partial(steps.throw, self._bad_write)
            except GeneratorExit:
                steps.close()
                raise
            except BaseException as error:
                resume = partial(steps.throw, error)

    @contextmanager
    def _undoing_writes(self) -> Iterator[None]:
        turn, data = self.turn, self._holder.data
        if turn.data is None or turn.data is not data:
            if turn.whole is self._holder:  # It has never had the data, so it gets a copy.
                turn.whole = replace(self._holder, data=data and data.model_copy(deep=True))
            yield
            return
        earlier = data.model_copy(deep=True)
        try:
            yield
        finally:
            values.put_back(data, earlier)


class Cancelled(BaseException):
    """Ends a firing whose body has returned although it was cancelled."""


class _DeadEnd(Port):
    async def run(self, *_: object) -> NoReturn:
        raise UsageError("ctx.run() cannot begin: this node's work has been cancelled")

    async def call(self, *_: object) -> NoReturn:
        raise UsageError("ctx.call() cannot begin: this node's work has been cancelled")


def check_declared(node: Node, output: Sequence[object], annotated: Types, verb: str) -> None:
    """A value of another type would match no flow, and be dropped without a word."""
    declared = (*annotated, *node.produces)
    for kind in {type(value) for value in output}:
        if not fits(kind, declared):
            meant = names_in(declared) or "nothing"
            raise UsageError(f"{node.name} is annotated to give {meant}, and {verb} a {kind.__name__}")


def _values(tokens: Iterable[Token], wanted: tuple[type, ...]) -> list[Any]:
    return [token.value for token in tokens if fits(token.kind, wanted)]
