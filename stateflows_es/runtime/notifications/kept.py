"""The notifications that a query finds: each publisher's retained values, and its history of those with a ttl."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter

from msgspec import Raw

from stateflows_es.behaviors.behavior import Engine
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model.keys import class_of
from stateflows_es.model.notifications import INFO_SEQUENCE, Found, Notice, Page
from stateflows_es.model.outcome import Publication
from stateflows_es.model.statuses import NOT_INITIALIZED
from stateflows_es.model.times import to_text
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.notifications.tables import part, scan
from stateflows_es.runtime.schedule import Schedule
from stateflows_es.wire.notifications import decode_notice, encode_notice
from stateflows_es.wire.outgoing import retained_key

RETAINED, HISTORY = "retained/", "history/"

_PAGE_NOTICES = 500
_PAGE_BYTES = 256 * 1024
_FIELD_BYTES = 100
_in_order = attrgetter("sequence")


class Kept:
    def __init__(self, ledger: Ledger, due: Schedule, live: Instances, pipelines: Mapping[str, Pipeline]) -> None:
        self._ledger = ledger
        self._due = due
        self._live = live
        self._pipelines = pipelines

    def keep(self, notice: Notice, *also: Write) -> None:
        name = _retained_name(notice.key, notice.type) if notice.retain else _history_name(notice.key, notice.sequence)
        old = self._ledger.get(name) if notice.retain else None
        writes = [(name, old, encode_notice(notice)), *also]
        if (expired := 0 if old is None else decode_notice(old).expires) != notice.expires:
            writes += [self._due.removal(expired, name)] if expired else []
            writes += [self._due.entry(notice.expires, name, is_new=True)] if notice.expires else []
        self._ledger.upkeep(writes)

    def remove(self, name: str) -> None:
        notice = decode_notice(value := self._ledger.get(name))
        expiry = [self._due.removal(notice.expires, name)] if notice.expires else []
        self._ledger.upkeep([(name, value, None), *expiry])
        if notice.retain:
            key = retained_key(notice.key, notice.type)
            self._ledger.batch.retained[key] = key, None, ()

    def remove_retained(self, key: str) -> None:
        for name, _ in list(scan(self._ledger, _retained_name(key, ""))):
            self.remove(name)

    def retained(self, key: str, names: Sequence[str], now: int) -> list[Notice]:
        """In the order of publication. No names stand for all."""
        if names:
            values = [self._ledger.get(_retained_name(key, name)) for name in set(names)]
        else:
            values = [value for _, value in scan(self._ledger, _retained_name(key, ""))]
        notices = [decode_notice(value) for value in values if value is not None]
        notices += [info for info in self._infos(key, now) if not names or info.type in names]
        return sorted((notice for notice in notices if not notice.has_expired(now)), key=_in_order)

    def query(self, key: str, names: Sequence[str], since: int | None, after: int, now: int) -> Page:
        """A page looks at a bounded number of notifications, so it may be empty and still have a next."""
        notices: Iterable[Notice] = [notice for notice in self.retained(key, names, now) if notice.sequence > after]
        if since is not None:
            history = scan(self._ledger, f"{HISTORY}{key}|", _history_name(key, after + 1))
            notices = heapq.merge(notices, (decode_notice(value) for _, value in history), key=_in_order)
        found: list[Found] = []
        size, wanted = 0, set(names)
        for count, notice in enumerate(notices):
            notice_id = notice.attributes["id"]
            size += len(notice.data) + len(notice_id) + len(notice.type) + _FIELD_BYTES
            if count == _PAGE_NOTICES or (count and size > _PAGE_BYTES):
                return Page(found, after)
            after = notice.sequence
            is_recent = notice.retain or (notice.time >= (since or 0) and not notice.has_expired(now))
            if is_recent and (not wanted or notice.type in wanted):
                found.append(Found(notice_id, notice.type, to_text(notice.time), notice.sequence, Raw(notice.data)))
        return Page(found, None)

    def info_names(self, key: str, version: int, info: Publication) -> list[str]:
        """All the names that an instance's info goes out under."""
        engine = self._engine(key, version)
        second = engine.customs.second_info if engine else ""
        return [second, info.type] if second else [info.type]

    def _infos(self, key: str, now: int) -> Iterator[Notice]:
        instance = self._live.get(key)[0]
        engine, revision = self._engine(key, instance.version), instance.revision
        if engine and instance.lifecycle is not NOT_INITIALIZED and (info := engine.announce(key, instance)):
            for number, name in enumerate(self.info_names(key, instance.version, info)):
                attributes = {"id": f"{key}@{revision}.info{number}.{now}", "source": key, "revision": str(revision)}
                yield Notice(key, name, info.data, now, 0, True, attributes, INFO_SEQUENCE + number)

    def _engine(self, key: str, version: int) -> Engine | None:
        pipeline = self._pipelines.get(class_of(key))
        return None if pipeline is None else pipeline.engines.get(version)


def _retained_name(key: str, type_name: str) -> str:
    return f"{RETAINED}{key}|{part(type_name)}"


def _history_name(key: str, sequence: int) -> str:
    return f"{HISTORY}{key}|{sequence:015d}"
