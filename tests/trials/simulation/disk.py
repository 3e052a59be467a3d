"""A machine's caches, which can fail, be lost, or go back to an earlier moment."""

from collections import defaultdict
from contextlib import contextmanager

from stateflows_es.runtime.ports import CacheError
from stateflows_es.testing.cache import MemoryCache


class FailingCache(MemoryCache):
    def __init__(self, network):
        super().__init__()
        self._network = network
        self.history = []
        self.has_failed = False

    def get(self, name):
        self._fail_if_due("failed cache read")
        return super().get(name)

    def write(self, records, mark):
        self._change(MemoryCache.write, dict(records), mark)

    def set_memo(self, memo):
        self._change(MemoryCache.set_memo, memo)

    def clear(self):
        self._change(MemoryCache.clear)

    def as_after(self, changes):
        earlier = FailingCache(self._network)
        earlier.history = self.history[:changes]
        for change, arguments in earlier.history:
            change(earlier, *arguments)
        return earlier

    def _change(self, change, *arguments):
        self._fail_if_due("failed cache write")
        self.history.append((change, arguments))
        change(self, *arguments)

    def _fail_if_due(self, fault):
        if self.has_failed or self._network.strikes(fault, "it is thrown away"):
            self.has_failed = True
            raise CacheError("the disk has failed")


class Disk:
    def __init__(self, network):
        self._random = network.random
        self._caches = defaultdict(lambda: FailingCache(network))

    @contextmanager
    def open_cache(self, layout, number):
        if self._caches[number].has_failed:
            del self._caches[number]
        yield self._caches[number]

    def wipe(self):
        self._caches.clear()

    def go_back(self):
        """As after a power cut, which loses the last writes, or when an old copy is put back."""
        for number, cache in self._caches.items():
            changes = len(cache.history)
            kept = self._random.choice([self._random.randint(0, changes), max(0, changes - self._random.randint(1, 3))])
            self._caches[number] = cache.as_after(kept)
