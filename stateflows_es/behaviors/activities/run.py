"""An instance's graph while it runs: for one turn or, on a stream, from one checkpoint to the next."""

from collections.abc import Callable, Sequence

from stateflows_es.behaviors.activities import bodies, image
from stateflows_es.behaviors.activities.activation import Activation
from stateflows_es.behaviors.activities.agenda import Agenda
from stateflows_es.behaviors.activities.causes import Cause
from stateflows_es.behaviors.activities.faults import Faults
from stateflows_es.behaviors.activities.graph import Node
from stateflows_es.behaviors.activities.kinds import Kinds, Token
from stateflows_es.behaviors.activities.marking import Firing, Frame, Invocation
from stateflows_es.behaviors.activities.routing import Routing
from stateflows_es.behaviors.activities.scheduler import Scheduler
from stateflows_es.behaviors.activities.scopes import Scopes
from stateflows_es.behaviors.chartless import Function
from stateflows_es.behaviors.hooks import ExceptionHandler
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.statuses import FINALIZED

_IMAGE = "marking"


class Run:
    """`turn` holds the data and the timers. Only a stream gives `on_change`, and `hooks` to hear of its failures."""

    def __init__(
        self,
        name: str,
        catalog: image.Catalog,
        turn: Turn,
        on_change: Callable[[], None] | None = None,
        hooks: Sequence[ExceptionHandler] = (),
    ) -> None:
        self._name = name
        self._catalog = catalog
        self._root: Node = catalog.root
        self._kinds: Kinds = catalog.kinds
        self._turn = turn
        self.top = Frame(None)
        self.scheduler = Scheduler(turn, self, on_change)
        self.agenda = Agenda(turn, self.scheduler, is_live=on_change is not None)
        self.scopes = Scopes(self.agenda)
        self.faults = Faults(self.top, self.agenda, self.scopes, hooks)
        self._routing = Routing(self._kinds, self.scopes)

    @property
    def root(self) -> Invocation | None:
        """None once it has completed."""
        return self.top.invocations.get(self._root)

    def load(self) -> None:
        image.load(self._turn.state_data[_IMAGE], self._catalog, self.top, self.agenda, self._turn)

    def save(self) -> None:
        """Into the turn. Nothing may be running."""
        turn = self._turn
        self.note_states()
        if self.root is None:
            turn.lifecycle, turn.moved, turn.state_data = FINALIZED, True, {}
        else:
            turn.state_data = {_IMAGE: image.save(self._catalog, self.top, self.agenda)}

    def note_states(self) -> None:
        """The turn's states are the armed nodes, and the scopes around them."""
        armed = {node for frame in self.top.walk() for node in frame.armed}
        active = armed.union(*(node.scopes() for node in armed))
        states = tuple(node.name for node in self._root.walk() if node in active) if armed else ()
        self._turn.moved |= states != self._turn.states
        self._turn.states = states

    def feed(self, id: str, tokens: Sequence[Token], cause: Cause) -> None:
        """Starts the root, or gives input to its pins."""
        self.scopes.arrive(self._root, self.top, id, tokens, cause)

    def finish(self, cause: Cause) -> None:
        """Cancels all work, and has the finalizers run."""
        if self.root is not None and self.root.stage == "open":
            self.faults.note_dropped_work()
            self.scopes.complete(self.root, cause)

    def drop_work(self, error: Exception) -> None:
        """Gives up all that is ready to run, and the scopes that it is in. Idle tokens and armed nodes stay."""
        self.faults.note_dropped_work(error)
        for frame in list(self.root.frames) if self.root else ():
            self.scopes.drop_work(frame)

    async def perform(self, firing: Firing) -> None:
        if firing.phase == "split":
            return
        if firing.cause.is_given_up:
            firing.has_failed = True
            if firing.phase == "arm":
                self.agenda.disarm(firing.node, firing.frame)
            return
        activation = firing.activation = Activation(firing, self._kinds, self.agenda.is_live)
        try:
            await self._fire(firing, activation)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # sys.exit() or a stray cancellation must not end the worker
            await self.faults.note(firing, activation, error, is_handled=False)

    def note_overdue(self, firing: Firing, error: Exception) -> None:
        self.faults.note_overdue(firing, error)

    def note_end(self, firing: Firing) -> None:
        if firing.activation is not None:
            firing.activation.end()
        self.scopes.note_end(firing)

    async def _fire(self, firing: Firing, activation: Activation) -> None:
        node = firing.node
        goes_on = firing.phase not in ("open", "arm")
        try:
            if self.agenda.is_live:
                self._turn.port.begin_firing(self._turn.envelope.key, f"{node.name} {firing.phase} {firing.id}")
            await self._execute(firing, activation)
        except Exception as error:
            catcher = await self.faults.handle(firing, activation, error)
            firing.has_failed = goes_on = True
            if catcher is not node:
                await self._routing.route(firing, activation, [f for f in node.outgoing if f.target.kind == "output"])
                return
        if goes_on and node.outgoing:
            try:
                await self._routing.route(firing, activation, node.outgoing)
            except Exception as error:
                await self.faults.show_to_own_handler(firing, activation, error)
                raise

    async def _execute(self, firing: Firing, activation: Activation) -> None:
        node, phase = firing.node, firing.phase
        if phase == "run":
            execute = self._end_root if node.kind == "final" and node.scope is self._root else bodies.execute
            await activation.observe(("node", node.name), execute, firing, activation, self.scopes)
        elif phase == "arm":
            await self._set_timer(firing, activation)
        elif phase == "open":
            if node is not self._root:
                await activation.observe(("init", node.name), _run_hooks, activation, node.on_init)
        else:
            activation.pass_on(())
            if phase == "close":
                step = ("finalizer", self._name) if node is self._root else ("finalize", node.name)
                await activation.observe(step, _run_hooks, activation, node.on_finalize)

    async def _end_root(self, firing: Firing, activation: Activation, scopes: Scopes) -> None:
        self.faults.note_dropped_work()
        await bodies.execute(firing, activation, scopes)

    async def _set_timer(self, firing: Firing, activation: Activation) -> None:
        node, trigger = firing.node, firing.node.trigger
        assert trigger is not None
        try:
            value = await activation.call(trigger.value) if trigger.is_computed else trigger.value
            if (due := trigger.due(self._turn.clock(), value)) is not None:
                self._turn.arm(str(firing.frame.armed[node]), self._catalog.node_names[node], due)
        except Exception:
            self.agenda.disarm(node, firing.frame)
            raise


async def _run_hooks(activation: Activation, hooks: Sequence[Function]) -> None:
    for hook in hooks:
        await activation.call(hook.call)
