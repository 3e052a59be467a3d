"""What an app may declare."""

from types import new_class

from stateflows_es import Activity, App, Event, StateMachine
from tests.activities.test_definitions import nest
from tests.inputs.limits.bench import Bench, Note
from tests.inputs.limits.trial import limit, said_by_all


def check(behavior):
    App("bench", [behavior])


@limit("Name of an event, a behavior, a state or a node", "1 to {n} characters")
def names(size):
    def event(size):
        new_class("Long", (Event,), {"name": "x" * size})

    def machine(name="M", state="S"):
        made = StateMachine(name)
        made.state(state, initial=True)
        check(made)

    def node(size):
        activity = Activity("A")
        activity.initial().then(activity.action(lambda ctx: None, name="x" * size))
        check(activity)

    return said_by_all(size, event, lambda size: machine("x" * size), lambda size: machine(state="x" * size), node)


@limit("Name of an app", "{n}")
def app_name(size):
    App("x" * size, [Bench().machine])


@limit("Name of a source's topic", "{n}")
def topic(size):
    App("bench", [Bench().machine]).source("x" * size)(lambda record: [])


@limit("Nesting of an activity's scopes", "is inside {n} scopes")
def scopes(levels):
    check(nest(levels))


@limit("Routes through a junction", "more than {n:,} routes", slow=True)
def routes(count):
    """Each binary digit doubles the routes, and a one adds another."""
    machine = StateMachine("M")
    start = machine.state("Start", initial=True)
    onward = machine.state("End")
    for place, digit in enumerate(f"{count:b}"[1:]):
        junction, detour = machine.junction(f"J{place}"), machine.junction(f"D{place}")
        detour.then(to=onward)
        for target in onward, detour, *[machine.state(f"Side{place}") for _ in range(int(digit))]:
            junction.then(to=target)
        onward = junction
    start.on(Note, to=onward)
    check(machine)
