"""A service's log, on standard error: lines of text, or one JSON object on each line."""

import json
import logging
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from stateflows_es.settings import Settings

logger = logging.getLogger("stateflows")

# uvicorn adds the last.
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def set_up_logs(service: str, app: str | None, settings: Settings) -> None:
    """Text gives way to a log that the app has set up itself. JSON replaces it, since it was asked for."""
    handler, is_json = _AboveTheBar(), settings.log_format == "json"
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(JsonFormatter(service, app) if is_json else text)
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    # Libraries quote records and credentials in their debug lines.
    logging.basicConfig(level=max(level, logging.INFO), handlers=[handler], force=is_json)
    if level < logging.INFO:
        logger.setLevel(level)
    if is_json:
        logging.captureWarnings(True)
        sys.excepthook = lambda *error: logger.critical("the %s has crashed", service, exc_info=error)
        threading.excepthook = lambda it: logger.error("a thread has crashed", exc_info=it.exc_value)
        sys.unraisablehook = lambda it: logger.warning("an exception was ignored", exc_info=it.exc_value)


class _AboveTheBar(logging.Handler):
    """Looks `sys.stderr` up each time, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            # In one write, since several processes may share the stream.
            print(f"{self.format(record)}\n", end="", file=sys.stderr, flush=True)


class JsonFormatter(logging.Formatter):
    def __init__(self, service: str, app: str | None) -> None:
        super().__init__()
        self._source = {"service": service, "app": app}

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "logger": record.name,
            **self._source,
            **_trace_ids(),
        }
        if record.exc_info and record.exc_info[0]:
            line["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            line["stack"] = record.stack_info
        line |= {
            str(name): _plain(it) for name, it in vars(record).items() if name not in _NOT_EXTRA and name not in line
        }
        return json.dumps(line)


def _plain(value: object) -> object:
    try:
        return json.loads(json.dumps(value, default=str, allow_nan=False))
    except (TypeError, ValueError):
        return str(value)


def _trace_ids() -> dict[str, str]:
    """No span can be active unless something else has imported OpenTelemetry."""
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span is None or not (span := current_span().get_span_context()).is_valid:
        return {}
    return {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
