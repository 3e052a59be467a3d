"""The steps that every event takes, whatever the kind of behavior.

In order: expiry, duplicate check, validation, interceptors, initialization, handling. The caller commits the outcome.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from stateflows_es.behaviors import embedding, lifecycle, occurrences, traced, upcasting
from stateflows_es.behaviors.behavior import Engine
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.functions import name_of
from stateflows_es.behaviors.hooks import Hooks, intercept, validate
from stateflows_es.behaviors.lifecycle import FAILED_STEPS, fail_turn, refuse
from stateflows_es.behaviors.operations import Operations
from stateflows_es.behaviors.policy import Policy
from stateflows_es.behaviors.port import ALONE, Port
from stateflows_es.behaviors.reading import Unfit, failed_event, read_event, type_of
from stateflows_es.behaviors.sending import reach_other_apps
from stateflows_es.behaviors.spans import Span
from stateflows_es.behaviors.turn import Failure, begin_turn, expiry_of
from stateflows_es.model import envelope as flags
from stateflows_es.model import events, scheduling
from stateflows_es.model.entries import MARK
from stateflows_es.model.envelope import OWN_TOPIC, Envelope
from stateflows_es.model.errors import as_exception, describe
from stateflows_es.model.events import BUILT_INS, Event
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Instance, Outcome, Receipt, problem
from stateflows_es.model.statuses import LEAVES_RECEIPT, Status
from stateflows_es.model.times import to_text

_IGNORE_FORCED_RESET = lifecycle.NEVER_INITIALIZE.union(events.OPERATIONS).difference(events.MAILBOX_COMMANDS)
_OPERATIONS = frozenset(events.wire_name(event) for event in events.OPERATIONS)


class Definition(NamedTuple):
    engine: Engine
    policy: Policy
    hooks: Hooks
    lineage: tuple[str, ...] = ()


class Pipeline:
    """Runs events for all versions of one class of behavior."""

    def __init__(
        self, definitions: Mapping[int, Definition], app_hooks: Hooks, operations: Operations, start_on: int = 0
    ) -> None:
        self.definitions = definitions
        self.operations = operations
        self.start_on = start_on or max(definitions)
        """Unless the port says otherwise."""
        self._newest = definitions[max(definitions)]
        self.app_hooks = app_hooks
        self.engines = {version: definition.engine for version, definition in definitions.items()}
        self.newest, self.lineage = self._newest.engine, self._newest.lineage

    def policy(self, version: int) -> Policy:
        return self._definition(version).policy

    def _definition(self, version: int) -> Definition:
        return self.definitions.get(version, self._newest)

    async def run(
        self,
        instance: Instance,
        envelope: Envelope,
        now: int,
        receipt: Receipt | None,
        receipt_ms: int,
        port: Port = ALONE,
        error: BaseException | None = None,
        failed: Envelope | None = None,
        span: Span | None = None,
    ) -> Outcome:
        """Never raises for anything that an event or a handler does. Yields only for `async` handlers.

        An occurrence is still pending afterwards, since it may be retried: `occurrences.spend` ends it.
        """
        is_own = envelope.arrival.origin.topic == OWN_TOPIC
        if is_own and occurrences.is_stale(instance, envelope, port):
            return Outcome(Status.NOT_CONSUMED, instance.revision)
        is_scheduling = bool(envelope.attributes) and scheduling.is_asked_for(envelope)
        afresh = bool(envelope.flags) and not is_scheduling and starts_afresh(envelope)
        version = 0 if afresh else instance.version
        if self.lineage and (hosts_version := embedding.version_to_start(failed or envelope)):
            afresh, version = True, hosts_version
        if not version:
            starts = port.start_versions
            version = starts.get(class_of(envelope.key), self.start_on) if starts else self.start_on
        definition = self.definitions.get(version)
        if is_own and lifecycle.ends_keeping(instance, envelope):
            return lifecycle.delete((definition or self._newest).engine, envelope.key, instance)
        if definition is None:
            missing = problem(f"the instance is on version {version}, which this worker does not have")
            outcome = refuse(instance, Status.UNDELIVERED, missing)
            outcome.imposed = True
            return outcome
        engine, policy, hooks, lineage = definition
        chains: Sequence[upcasting.Chain]
        app_hooks, turn = self.app_hooks, None
        if envelope.type in app_hooks.upcasters.by_name:
            chains = app_hooks.upcasters.chains(envelope.type, engine.event_types)
            event_type = type_of(envelope, engine, chains)
        else:
            chains, event_type = (), type_of(envelope, engine)
        if port.tracer is not None and span is None:
            span = traced.begin(port.tracer, envelope, event_type)
            again = self.run(instance, envelope, now, receipt, receipt_ms, port, error, failed, span)
            return await traced.run_turn(span, again)
        markers = (event_type or Event).__markers__

        expires = expiry_of(envelope, event_type or Event) if envelope.ttl_ms or markers.ttl else 0
        if expires and expires <= now:
            outcome = refuse(instance, Status.INVALID, problem(f"the event expired at {to_text(expires)}"))
            outcome.stateless = policy.stateless
            return outcome

        if envelope.type in _OPERATIONS:
            outcome = await self.operations.run(instance, envelope, now, port)
            outcome.version = outcome.version or version
            outcome.stateless = policy.stateless
            return outcome

        deduplicated = envelope.id is not None and envelope.asks_for_receipt and markers.deduplicate
        if policy.stateless:
            deduplicated = False
        if deduplicated and receipt is not None and receipt.covers(envelope, now):
            return Outcome(
                Status.DUPLICATED, receipt.revision, response=receipt.response, original_status=receipt.status
            )

        try:
            event = read_event(envelope, event_type, is_own, engine, chains)
            start = Instance(instance.revision) if afresh else instance
            turn = begin_turn(start, envelope, event, now, engine.data_codec, port, app_hooks)
            turn.lineage = lineage
            if port.stretch is not None:
                turn.whole = port.stretch.turn
            if error is not None and failed is not None:
                turn.error, turn.failed = (
                    error,
                    Failure(failed, failed_event(failed, engine, app_hooks), as_exception(error)),
                )
            if app_hooks.validators and event_type not in events.RAISED_WITHIN and (problems := await validate(turn)):
                raise Unfit(Status.INVALID, *problems)
            if app_hooks.observers or hooks.observers:
                turn.observers = app_hooks.observers + hooks.observers
            if span is not None:
                traced.watch_steps(turn, span)
            handle = occurrences.store_schedule if is_scheduling else lifecycle.handle
            if lineage or instance.entries or (is_own and MARK in envelope.marks):
                chain, rest = app_hooks.interceptors + hooks.interceptors, partial(handle, engine, instance, turn)
                status = await embedding.mediate(instance, turn, partial(intercept, turn, Context(turn), chain, rest))
            elif app_hooks.interceptors or hooks.interceptors:
                chain = app_hooks.interceptors + hooks.interceptors
                status = await intercept(turn, Context(turn), chain, partial(handle, engine, instance, turn))
            else:
                status = await handle(engine, instance, turn)
            if afresh and instance.deferred:
                lifecycle.drop_deferred(turn, instance.deferred, "reset")
            if turn.sends:
                await reach_other_apps(turn)
            outcome = lifecycle.conclude(engine, policy, instance, turn, status, deduplicated or afresh)
            if span is not None:
                traced.mark_publications(turn, outcome)
        except Unfit as unfit:
            outcome = refuse(instance, *unfit.args)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as raised:  # sys.exit() or a stray cancellation must not end the worker
            outcome = fail_turn(instance, turn, raised)
        if turn is not None:
            turn.ended, outcome.tape = True, turn.tape
            if turn.answers:
                outcome.answers = turn.answers

        outcome.version, outcome.stateless = engine.version, policy.stateless
        if deduplicated and outcome.status in LEAVES_RECEIPT:
            # A short ttl does not shorten the period: a sender's retry has a new time, and has not expired.
            outcome.receipt = Receipt(
                max(expires, now + receipt_ms), outcome.status, outcome.revision, outcome.response
            )
        return outcome

    def reacts_to(self, failure: Outcome) -> bool:
        engine, _, hooks, _ = self._definition(failure.version)
        handlers = hooks.exception_handlers or self.app_hooks.exception_handlers
        return failure.error is not None and bool(handlers or engine.catches(failure.error))

    async def react(
        self, failed: Envelope, failure: Outcome, exception_event: Envelope, now: int, port: Port = ALONE
    ) -> Outcome:
        """After an event's last failure: tells the exception handlers, and then the instance if need be."""
        engine = self._definition(failure.version).engine
        instance, error = failure.instance, failure.error
        assert instance is not None and error is not None
        if await self.tell_handlers(failed, failure, now, port) or not engine.catches(error):
            return Outcome(Status.NOT_CONSUMED, instance.revision)
        span = None
        if port.tracer is not None:
            span = traced.begin_reaction(port.tracer, exception_event, failed, type_of(failed, engine), failure)
        turn = self.run(instance, exception_event, now, None, 0, port, error, failed, span)
        outcome = await (turn if span is None else traced.run_turn(span, turn))
        if outcome.error is not None:
            await self.tell_handlers(exception_event, outcome, now, port)
        return outcome

    async def tell_handlers(self, envelope: Envelope, failure: Outcome, now: int, port: Port) -> bool:
        """Whether any of them has dealt with it. They see the rolled-back instance, and cannot change it."""
        telling = self._tell_handlers(envelope, failure, now, port)
        if port.tracer is not None:
            event_type = type_of(envelope, self._definition(failure.version).engine)
            telling = traced.around_handlers(port.tracer, envelope, event_type, failure, telling)
        return await telling

    async def _tell_handlers(self, envelope: Envelope, failure: Outcome, now: int, port: Port) -> bool:
        engine, _, hooks, lineage = self._definition(failure.version)
        instance, error = failure.instance, failure.error
        assert instance is not None and error is not None
        event, handled = failed_event(envelope, engine, self.app_hooks), False
        own, shared = hooks.exception_handlers, self.app_hooks.exception_handlers
        for handler in shared + own if engine.customs.tells_app_first else own + shared:
            turn = begin_turn(instance, envelope, event, now, engine.data_codec, port, self.app_hooks)
            turn.ended, turn.lineage, turn.failed_steps = True, lineage, vars(error).get(FAILED_STEPS, ())
            ctx: Context[Any] = Context(turn)
            try:
                handled |= await turn.settle(handler(ctx, as_exception(error))) is True
            except (KeyboardInterrupt, GeneratorExit):
                raise
            except BaseException as raised:
                cause = problem(f"the exception handler {name_of(handler)} failed too: {describe(raised)}")
                failure.errors = (*failure.errors, cause)
                if not isinstance(raised, Exception | SystemExit):
                    return True  # The turn was cancelled, and no more of it may run.
        return handled


def starts_afresh(envelope: Envelope) -> bool:
    return flags.FORCED_RESET in envelope.flags and BUILT_INS.get(envelope.type) not in _IGNORE_FORCED_RESET
