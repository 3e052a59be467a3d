"""Metadata, version 12. aiokafka stops at 5, which cannot tell a topic from a new one of the same name."""

from base64 import urlsafe_b64encode
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, NamedTuple

from aiokafka.errors import IncompatibleBrokerVersion
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    String,
    UnsignedVarInt32,
)

_API_KEY = 3
_VERSION = 12
_MAY_READ, _MAY_WRITE = 1 << 3, 1 << 4
_NO_TAGS = b"\x00"
_NO_TOPIC_ID = bytes(16)
_TEXT = CompactString("utf-8")
_NODES = CompactArray(Int32)


class Term(NamedTuple):
    """One broker's time as the leader of a partition. A later one has a higher epoch."""

    leader: int
    epoch: int
    replicas: list[int]
    in_sync: list[int]


@dataclass(frozen=True)
class TopicMetadata:
    error_code: int
    name: str
    id: str
    leaders: dict[int, int]
    replicas: int
    in_sync: int
    """Both are of the partition that has the fewest."""
    is_readable: bool
    is_writable: bool
    """What the ACLs let this client do, if the request asked for permissions."""
    terms: dict[int, Term] = field(default_factory=dict)


@dataclass(frozen=True)
class _Header:
    correlation_id: int
    client_id: str = ""

    def encode(self) -> bytes:
        fields = Int16.encode(_API_KEY), Int16.encode(_VERSION), Int32.encode(self.correlation_id)
        return b"".join((*fields, String("utf-8").encode(self.client_id), _NO_TAGS))


@dataclass(frozen=True)
class _Response:
    topics: list[TopicMetadata]

    @classmethod
    def decode(cls, data: BytesIO) -> "_Response":
        _read(data, Int32)  # throttle time
        for _ in _items(data):
            _read(data, Int32, _TEXT, Int32, _TEXT)  # a broker
            _skip_tags(data)
        _read(data, _TEXT, Int32)  # cluster and controller
        return cls([_read_topic(data) for _ in _items(data)])


class TopicIdsRequest:
    """Has just what a connection asks of a request, since aiokafka's own base classes differ by version."""

    API_KEY = _API_KEY
    RESPONSE_TYPE = _Response

    def __init__(self, topics: list[str], with_permissions: bool = False) -> None:
        self._with_permissions = with_permissions
        self._topics = topics

    def prepare(self, versions: dict[int, tuple[int, int]]) -> "TopicIdsRequest":
        oldest, newest = versions[_API_KEY]
        if not oldest <= _VERSION <= newest:
            raise IncompatibleBrokerVersion("the broker does not tell topic ids; Kafka 4 is needed")
        return self

    def build_request_header(self, correlation_id: int, client_id: str) -> _Header:
        return _Header(correlation_id, client_id)

    def parse_response_header(self, data: BytesIO) -> _Header:
        header = _Header(Int32.decode(data))
        _skip_tags(data)
        return header

    def encode(self) -> bytes:
        topics = (_NO_TOPIC_ID + _TEXT.encode(name) + _NO_TAGS for name in self._topics)
        create_missing, with_permissions = Boolean.encode(False), Boolean.encode(self._with_permissions)
        return b"".join(
            (
                UnsignedVarInt32.encode(len(self._topics) + 1),
                *topics,
                create_missing,
                with_permissions,
                _NO_TAGS,
            )
        )


def _read_topic(data: BytesIO) -> TopicMetadata:
    error_code, name = _read(data, Int16, _TEXT)
    topic_id = urlsafe_b64encode(data.read(16)).rstrip(b"=").decode()
    _read(data, Boolean)  # is internal
    terms = {}
    for _ in _items(data):
        _, partition, *term, _ = _read(data, Int16, Int32, Int32, Int32, _NODES, _NODES, _NODES)
        _skip_tags(data)
        terms[partition] = Term(*term)
    [permissions] = _read(data, Int32)
    _skip_tags(data)
    leaders = {partition: term.leader for partition, term in terms.items()}
    replicas = min((len(term.replicas) for term in terms.values()), default=0)
    in_sync = min((len(term.in_sync) for term in terms.values()), default=0)
    allowed = bool(permissions & _MAY_READ), bool(permissions & _MAY_WRITE)
    return TopicMetadata(error_code, name, topic_id, leaders, replicas, in_sync, *allowed, terms)


def _read(data: BytesIO, *types: Any) -> list[Any]:
    return [kind.decode(data) for kind in types]


def _items(data: BytesIO) -> range:
    return range(UnsignedVarInt32.decode(data) - 1)


def _skip_tags(data: BytesIO) -> None:
    for _ in range(UnsignedVarInt32.decode(data)):
        _, size = _read(data, UnsignedVarInt32, UnsignedVarInt32)
        data.read(size)
