"""The kinds of fault."""

from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tests.trials.chaos.tap import COMMIT, WRITE
from tests.trials.chaos.workers import TIMEOUT

_BRIEF, _LONG = (0.3, TIMEOUT / 2), (TIMEOUT + 1.5, 2.5 * TIMEOUT)
_EITHER = _BRIEF[0], _LONG[1]


class Kind(NamedTuple):
    find_victims: Callable
    """Given the site and the moment."""
    harm: Callable
    """Given one victim, a context in which the fault lasts."""
    seconds: tuple[float, float]
    steps: tuple[str, ...] = (WRITE, COMMIT)
    """Those of a transaction at which it may strike."""


def _owner(site, moment):
    return [owner] if (owner := site.workers.owner_of(moment.partition)) else []


def _addressee(site, moment):
    return [moment.broker]


def _group_coordinator(site, moment):
    return [site.tap.group_coordinator]


@contextmanager
def _kill(process):
    process.kill()
    yield
    process.start()


@contextmanager
def _wipe(process):
    with _kill(process):
        yield
        process.wipe()


@contextmanager
def _freeze(process):
    process.freeze()
    yield
    process.thaw()


@contextmanager
def _reset(broker):
    broker.relay.reset()
    yield
    broker.relay.reset()


def _of_process(role, find_victims, **options):
    return {
        f"kill {role}": Kind(find_victims, _kill, _BRIEF, **options),
        f"kill and wipe {role}": Kind(find_victims, _wipe, _BRIEF, **options),
        f"pause {role}": Kind(find_victims, _freeze, _BRIEF, **options),
        f"freeze {role}": Kind(find_victims, _freeze, _LONG, **options),
    }


OF_WORKERS = _of_process("worker", _owner)
OF_BROKERS = {
    **_of_process("leader", _addressee, steps=(WRITE,)),
    **_of_process("transaction coordinator", _addressee, steps=(COMMIT,)),
    **_of_process("group coordinator", _group_coordinator),
}
OF_CONNECTIONS = {
    "reset connections": Kind(_addressee, _reset, _BRIEF),
    "black hole": Kind(_addressee, lambda broker: broker.relay.losing(requests=True), _EITHER),
    "lose answers": Kind(_addressee, lambda broker: broker.relay.losing(requests=False), _EITHER),
    "deliver late": Kind(_addressee, lambda broker: broker.relay.holding(), _LONG),
}
# These overlap with nothing: they leave no transaction to strike, and a worker that starts without Kafka ends.
OUTAGES = {
    "kill all brokers": Kind(lambda site, _: site.brokers.nodes, _kill, _BRIEF),
    "kill and wipe all workers": Kind(lambda site, _: site.workers.all, _wipe, _BRIEF),
}
KINDS = OF_WORKERS | OF_BROKERS | OF_CONNECTIONS | OUTAGES


def inflict(name, victims):
    """Returns what heals it when closed."""
    healing = ExitStack()
    for victim in victims:
        healing.enter_context(KINDS[name].harm(victim))
    return healing
