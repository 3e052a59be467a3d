"""What follows an exception in a firing: its handler (AC-29, AC-30), and then a failed event or a stream's report."""

from collections.abc import Sequence
from contextlib import suppress

from stateflows_es.behaviors import publishing
from stateflows_es.behaviors.activities.activation import Activation
from stateflows_es.behaviors.activities.agenda import Agenda
from stateflows_es.behaviors.activities.bodies import values_in
from stateflows_es.behaviors.activities.causes import Cause, Loss
from stateflows_es.behaviors.activities.graph import Catch, Node
from stateflows_es.behaviors.activities.kinds import Token
from stateflows_es.behaviors.activities.marking import Firing, Frame, Invocation, Parcel, derive
from stateflows_es.behaviors.activities.scopes import Scopes
from stateflows_es.behaviors.functions import name_of
from stateflows_es.behaviors.hooks import ExceptionHandler
from stateflows_es.model.errors import Imposed, StateflowsError, add_note, as_exception, describe
from stateflows_es.model.events import ActivityStreamFailure
from stateflows_es.model.statuses import Status
from stateflows_es.model.tape import Cue

_DROPPED = "the activity ended before this work was done"


class Faults:
    def __init__(self, top: Frame, agenda: Agenda, scopes: Scopes, hooks: Sequence[ExceptionHandler]) -> None:
        self._top = top
        self._agenda = agenda
        self._scopes = scopes
        self._hooks = hooks
        self.losses: list[Loss] = []

    async def handle(self, firing: Firing, activation: Activation, error: Exception) -> Node:
        """Runs the nearest handler, and gives the node that it protects. Raises the error if there is none."""
        inner = firing.frame
        for node in (firing.node, *firing.node.scopes()):
            if node is not firing.node and node is not firing.node.scope:
                assert inner.parent is not None
                inner = inner.parent
            if not firing.is_cancelled and (catch := _catch_of(node, error)):
                break
        else:
            raise error
        before = len(activation.output)
        await self._run_handler(catch, node, activation, error)
        if node is not firing.node and (tokens := activation.output[before:]):
            inner.collected.append(Parcel.pack(derive(firing.id, "caught"), tokens, firing.cause))
            del activation.output[before:]
        await self.note(firing, activation, error, is_handled=True)
        return node

    async def show_to_own_handler(self, firing: Firing, activation: Activation, error: Exception) -> None:
        """For a guard or a transformation that has raised. No handler can make the tokens go on."""
        if not firing.is_cancelled and (catch := _catch_of(firing.node, error)):
            await self._run_handler(catch, firing.node, activation, error)

    async def note(self, firing: Firing, activation: Activation, error: BaseException, *, is_handled: bool) -> None:
        if firing.is_cancelled:
            return
        self._record(firing, activation, error, is_handled)
        for hook in self._hooks if activation.is_streamed else ():
            try:
                await activation.call(hook, as_exception(error))
            except (KeyboardInterrupt, GeneratorExit):
                raise
            except BaseException as raised:
                add_note(error, f"The exception handler {name_of(hook)} failed too: {describe(raised)}")

    def note_overdue(self, firing: Firing, error: Exception) -> None:
        if not firing.is_cancelled:
            assert firing.activation is not None
            self._record(firing, firing.activation, error, is_handled=False)
            firing.cancel()

    def note_dropped_work(self, error: Exception | None = None) -> None:
        """No streamed token that was on its way goes without a dead letter. With no error, the root is completing."""
        if not self._agenda.is_live:
            return
        status, ends = (Status.CANCELLED, ("final", "output")) if error is None else (Status.FAILED, ())
        for frame in self._top.walk():
            work = [
                (firing.cause, firing.node, firing.tokens)
                for firing in frame.firings
                if not (firing.is_cancelled or (frame.parent is self._top and firing.node.kind in ends))
            ]
            for node, invocation in frame.invocations.items():
                left = (*invocation.pending, *invocation.waiting)
                work += [(each.cause, node, each.tokens[each.taken :]) for each in left if each.cause]
                work += _collected_by(invocation)
            for cause, node, tokens in work:
                if tokens and cause.is_streamed:
                    self.losses.append(
                        Loss(cause.source, node.name, tokens, status, error or StateflowsError(_DROPPED))
                    )

    async def _run_handler(self, catch: Catch, protected: Node, activation: Activation, error: Exception) -> None:
        origin = activation.node
        activation.node, activation.failed_node = protected.name, origin
        try:
            activation.add_output(values_in(await activation.call(catch.function.call, error)))
        finally:
            activation.node, activation.failed_node = origin, None

    def _record(self, firing: Firing, activation: Activation, error: BaseException, is_handled: bool) -> None:
        cause, name = firing.cause, firing.node.name
        firing.has_failed = True
        if isinstance(error, Imposed) and activation.is_streamed:
            cause.turn.open_tape().note(Cue.IMPOSED)
        if not activation.is_streamed:
            cause.errors.append(error)
            if not (is_handled or self._agenda.is_live):
                self._scopes.abandon(self._top)  # All of it is rolled back.
            return
        if not is_handled:
            self.losses.append(Loss(cause.source, name, firing.tokens, Status.FAILED, error))
        errors = error.exceptions if isinstance(error, BaseExceptionGroup) else [error]
        failure = ActivityStreamFailure(
            activity=activation.ctx.key,
            event_id=cause.source.id,
            event_name=cause.source.type,
            node=name,
            exceptions=tuple(type(each).__name__ for each in errors),
        )
        with suppress(Exception):  # One of the app's hooks has refused it. There is nobody else to tell.
            publishing.publish(activation.turn, activation.ctx, failure)


def _collected_by(invocation: Invocation) -> list[tuple[Cause, Node, list[Token]]]:
    """The output that a busy scope has not emitted. An image does not say whose it is, so the work beside it does."""
    parcels = [parcel for _, parcel in invocation.output]
    parcels += [parcel for frame in invocation.frames for parcel in frame.collected]
    if not parcels:
        return []
    near = [each for frame in invocation.frames for each in frame.walk()]
    beside = [each.cause for each in invocation.pending]
    beside += [firing.cause for frame in (*near, invocation.parent) for firing in frame.firings]
    by_cause: dict[Cause | None, list[Token]] = {}
    for parcel in parcels:
        by_cause.setdefault(parcel.cause or next(filter(None, beside), None), []).extend(parcel.tokens)
    return [(cause, invocation.node, tokens) for cause, tokens in by_cause.items() if cause]


def _catch_of(node: Node, error: Exception) -> Catch | None:
    matches = [catch for catch in node.catches if isinstance(error, catch.error)]
    return next((catch for catch in matches if catch.error is type(error)), matches[0] if matches else None)
