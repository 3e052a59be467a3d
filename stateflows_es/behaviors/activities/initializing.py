"""The run of an activity's initializer, which comes before any firing (AC-32)."""

from collections.abc import Callable, Sequence

from stateflows_es.behaviors.activities.activation import Activation
from stateflows_es.behaviors.activities.causes import Cause
from stateflows_es.behaviors.activities.image import Catalog
from stateflows_es.behaviors.activities.kinds import Token, fits
from stateflows_es.behaviors.activities.marking import Firing, Frame
from stateflows_es.model.errors import UsageError


class Initializing(Activation):
    __slots__ = ("_name", "_pins")

    def __init__(self, name: str, catalog: Catalog, cause: Cause) -> None:
        firing = Firing(catalog.root, Frame(None), "open", cause.turn.derive("initializer"), (), cause)
        super().__init__(firing, catalog.kinds, is_live=False)
        self._name = name
        self._pins = catalog.root.inner("input")

    async def run(self, function: Callable[..., object] | None, is_typed: bool) -> list[Token] | None:
        """Gives the input that it has supplied, or None if it has declined."""
        turn = self.event_turn
        arguments = [turn.trigger] if is_typed else []
        self.turn.is_interrupted, turn.on_interrupt = turn.is_interrupted, self.turn.interrupt
        try:
            consent = await self.observe(("initializer", self._name), self.call, function or _consent, *arguments)
        finally:
            self.turn.ended, turn.on_interrupt = True, None
        if not isinstance(consent, bool | None):
            raise UsageError(f"an activity's initializer changes ctx.data, and returns None or False; not {consent!r}")
        return None if consent is False else self.output

    def add_output(self, output: Sequence[object]) -> None:
        for value in output:
            if not any(fits(type(value), pin.types) for pin in self._pins):
                raise UsageError(f"the initializer's token of type {type(value).__name__} fits no input pin")
            super().add_output([value])


def _consent(ctx: object) -> None:
    pass
