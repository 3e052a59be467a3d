"""The active states that follow from naming some of them, with no transition to lead there."""

from collections.abc import Iterable, Sequence

from stateflows_es.behaviors.machines.chart import Chart
from stateflows_es.behaviors.machines.vertices import AnyRegion, AnyVertex, State
from stateflows_es.behaviors.refitting import Unmovable


def around(chart: Chart, named: Iterable[AnyVertex], otherwise: Sequence[str] = ()) -> tuple[str, ...]:
    """A region with none of them in it has its state among `otherwise`, or else its initial one."""
    chosen: dict[AnyRegion, AnyVertex] = {}
    for state in named:
        for step in state._path:
            if (rival := chosen.setdefault(step._region, step)) is not step:
                raise Unmovable(f"the states {rival.name} and {step.name} cannot be active together")
    active: list[AnyVertex] = []
    for region in (regions := [chart.machine.root]):
        kept = (vertex for vertex in region._vertices if vertex.name in otherwise)
        if vertex := chosen.get(region) or next(kept, None) or _initial_state(region):
            active.append(vertex)
            regions += vertex._regions
    return tuple(vertex.name for vertex in chart.in_document_order(active))


def leaves(chart: Chart, names: Sequence[str]) -> list[str]:
    parents = {parent.name for name in names if name in chart.states for parent in chart.states[name]._ancestors}
    return [name for name in names if name not in parents]


def ends_the_machine(state: AnyVertex) -> bool:
    return state._kind == "final" and not state._ancestors


def _initial_state(region: AnyRegion) -> AnyVertex | None:
    if region._initial_transition or not isinstance(region._initial, State | None):
        assert region._owner is not None
        raise Unmovable(f"only a transition can enter {region._owner.name}, so name a state inside it")
    return region._initial
