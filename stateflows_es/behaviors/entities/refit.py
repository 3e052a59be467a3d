"""An entity's computed fields and published projections follow a migration or a repair."""

import json
from collections.abc import Sequence
from typing import Any

from stateflows_es.behaviors.entities.derivation import Derivation
from stateflows_es.behaviors.refitting import Migration, Refit, Unmovable
from stateflows_es.behaviors.turn import Turn


class EntityRefit(Refit):
    def __init__(self, data_type: Any, derivation: Derivation | None) -> None:
        super().__init__(data_type)
        self._derivation = derivation

    async def migrate(self, turn: Turn, old: Refit, migration: Migration) -> None:
        await super().migrate(turn, old, migration)
        if self._derivation is None:
            turn.history, turn.state_data = {}, {}
        else:
            await self._derivation.refresh(turn)

    async def repair(self, turn: Turn, fields: bytes | None, states: Sequence[str]) -> None:
        before = json.loads(turn.stored_data)
        await super().repair(turn, fields, states)
        if self._derivation is not None:
            given = json.loads(turn.stored_data)
            await self._derivation.refresh(turn)
            for name, value in json.loads(turn.store_data()).items():
                if given[name] not in (value, before.get(name)) and name in json.loads(fields or b"{}"):
                    raise Unmovable(f"{name} is computed, and comes to {json.dumps(value)}")
