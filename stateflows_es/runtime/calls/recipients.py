"""The classes that each instance has sent events to. Its calls to those must not overtake the events."""

from stateflows_es.model.calls import Party
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Outcome
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.wire import control

TABLE = "sent/"


class Recipients:
    def __init__(self, ledger: Ledger, app: str) -> None:
        self._ledger = ledger
        self._app = app

    def include(self, key: str, target: Party) -> bool:
        known = self._ledger.get(TABLE + key) or self._ledger.get(TABLE + class_of(key))
        return f"{target.app}/{class_of(target.key)}" in control.decode_recipients(known)

    def note(self, key: str, outcome: Outcome) -> None:
        """For a recorded turn that has sent something, or has deleted its instance."""
        # Nothing may be stored for each instance of a stateless action, so they share a record.
        name = TABLE + (class_of(key) if outcome.stateless else key)
        old = self._ledger.get(name)
        known = control.decode_recipients(old)
        classes = {f"{send.app or self._app}/{class_of(send.key)}" for send in outcome.sends}
        if outcome.deletes:
            if old is not None:
                self._ledger.upkeep([(name, old, None)])
        elif not classes <= known:
            self._ledger.upkeep([(name, old, control.encode(control.Recipients(known | classes)))])
