"""Typed streams of committed notifications, for Faust agents. See docs/faust.md."""

try:
    import faust.transport.drivers.aiokafka as _driver  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"stateflows_es.faust needs faust-streaming beside an aiokafka older than 0.15 ({error}). "
        "In the project's checkout, run pip install '.[faust]'"
    ) from None

from stateflows_es.faust.streams import notifications
from stateflows_es.faust.values import Notification

__all__ = ["Notification", "notifications"]
