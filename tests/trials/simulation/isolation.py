"""Takes from a run all that its seed does not decide, and gives each process its own of what is global."""

import gc
import logging
import random
from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from uuid import UUID

from stateflows_es.runtime.crashes import witness
from tests.trials.simulation.loop import PROCESS


class _PerProcessSet(set):
    def add(self, item):
        super().add((PROCESS.get(), item))

    def __contains__(self, item):
        return super().__contains__((PROCESS.get(), item))


@contextmanager
def isolated(seed, sizes, handler):
    chance = random.Random(f"ids {seed}")
    logger = logging.getLogger("stateflows")
    replacements = sizes | {
        "secrets.token_hex": lambda size: chance.randbytes(size).hex(),
        "stateflows_es.client.replies.uuid4": lambda: UUID(bytes=chance.randbytes(16)),
        "stateflows_es.client.client.uuid4": lambda: UUID(bytes=chance.randbytes(16)),
        "stateflows_es.runtime.crashes.search._held": _PerProcessSet(),
        # No handler here ends its process, so a real note would blame nobody.
        "stateflows_es.runtime.crashes.search.findings_in": lambda directory, now: (),
        "stateflows_es.runtime.crashes.witness.start": lambda watcher, directory: witness.watchers.add(watcher),
    }
    with ExitStack() as stack:
        for name, value in replacements.items():
            stack.enter_context(patch(name, value))
        stack.enter_context(patch.multiple(logger, handlers=[handler], propagate=False))
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)
        stack.callback(random.setstate, random.getstate())
        random.seed(f"handlers {seed}")
        gc.disable()
        stack.callback(gc.enable)
        yield
