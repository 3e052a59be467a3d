"""What the commands that change instances share: showing a change, and asking first."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from stateflows_es.cli.interrupts import require_consent
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Settle, wire_name
from stateflows_es.model.outcome import Instance, Outcome
from stateflows_es.model.times import to_text


def say(line: str) -> None:
    """For what is not a result, and so must stay out of the JSON."""
    print("".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line), file=sys.stderr)


def ask(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError("nothing was changed: there is no terminal to ask on, so pass --yes")
    require_consent(question)


def view_of(key: str, instance: Instance) -> dict[str, Any]:
    view = {"status": instance.lifecycle, "version": instance.version, "states": instance.states}
    view["data"] = Raw(instance.data)
    if instance.state_data and key.split("/")[1] == "StateMachine":  # The other kinds keep their books there.
        view["state_data"] = {state: Raw(data) for state, data in instance.state_data.items()}
    if instance.timers:
        view["timers"] = [{"name": timer.name, "due": to_text(timer.due)} for timer in instance.timers]
    if children := [entry.child for entry in instance.entries if entry.child and f"/{entry.child}/" not in key]:
        view["children"] = children
    return view


def differences(key: str, before: Instance, outcome: Outcome) -> Iterator[tuple[str, str]]:
    """What changes, and how."""
    old, new = (dict(_facts(view_of(key, instance))) for instance in (before, outcome.instance or before))
    for name in old | new:
        if old.get(name) != new.get(name):
            yield name, f"{old.get(name, '(none)')} -> {new.get(name, '(none)')}"
    if any(send.type == wire_name(Settle) for send in outcome.sends):
        yield "then", "an ordinary turn releases deferred events and tries default transitions"


def _facts(view: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "status", str(view["status"])
    yield from ((name, ", ".join(view[name])) for name in ("states", "children") if view.get(name))
    for owner, data in {"data": view["data"], **view.get("state_data", {})}.items():
        fields = json.loads(bytes(data))
        for name, value in fields.items() if isinstance(fields, dict) else ():
            yield f"{owner}.{name}", json.dumps(value, ensure_ascii=False)
    yield from ((f"timer {timer['name']!r}", timer["due"]) for timer in view.get("timers", ()))
