"""LeaveGroup, version 3. aiokafka stops at 1, which cannot name a member by its instance id."""

from typing import Any

from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.types import Array, Int16, Int32, Schema, String

_API_KEY, _VERSION = 13, 3
_MEMBER = ("member_id", String("utf-8")), ("instance_id", String("utf-8"))


class _Response(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = _API_KEY, _VERSION
    SCHEMA = Schema(
        ("throttle_time_ms", Int32), ("error_code", Int16), ("members", Array(*_MEMBER, ("error_code", Int16)))
    )


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = _API_KEY, _VERSION, _Response
    SCHEMA = Schema(("group", String("utf-8")), ("members", Array(*_MEMBER)))


class LeaveRequest:
    """Without a member id, it removes whichever member has the instance id."""

    API_KEY = _API_KEY

    def __init__(self, group: str, member_id: str, instance_id: str | None) -> None:
        self._request = _Request(group, [(member_id, instance_id)])

    def prepare(self, versions: object) -> Any:
        return self._request
