"""A service's log, on standard error: lines of text, or one JSON object on each line."""

import json
import logging
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from traceback import format_tb
from typing import Any

from stateflows_es.runtime.causes import may_quote
from stateflows_es.settings import Settings

logger = logging.getLogger("stateflows")

_TELLING_OF_USERS_CODE = ("stateflows", "uvicorn.error", "asyncio")
# They warn of each malformed trace header, and quote it, so any sender could write to the log.
_QUOTING_SENDERS = ("opentelemetry.trace.span", "opentelemetry.baggage.propagation")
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
    logger.setLevel(level)
    for name in _TELLING_OF_USERS_CODE:
        logging.getLogger(name).addFilter(_withhold_texts)
    for name in _QUOTING_SENDERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    if is_json:
        _log_what_python_prints(logging.getLogger("python"))


def _log_what_python_prints(python: logging.Logger) -> None:
    logging.captureWarnings(True)
    sys.excepthook = lambda *error: python.critical("the process has crashed", exc_info=error)
    threading.excepthook = lambda it: python.error("a thread has crashed", exc_info=it.exc_value)
    sys.unraisablehook = lambda it: python.warning("an exception was ignored", exc_info=it.exc_value)


def _withhold_texts(record: logging.LogRecord) -> bool:
    if record.exc_info and (error := record.exc_info[1]) is not None and not may_quote():
        record.exc_text = "\n".join(_tracebacks(error, set()))
        if record.name == "asyncio":  # It describes the task, with the exception that ended it.
            record.msg, record.args = record.getMessage().partition("\n")[0].partition("(")[0], ()
    return True


def _tracebacks(error: BaseException | None, seen: set[int]) -> list[str]:
    """Each ends in its exception's type alone. What led to an exception comes before it."""
    if error is None or id(error) in seen:
        return []
    seen.add(id(error))
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    own = f"Traceback (most recent call last):\n{''.join(format_tb(error.__traceback__))}{type(error).__name__}"
    return [*(text for each in (earlier, *members) for text in _tracebacks(each, seen)), own]


class _AboveTheBar(logging.Handler):
    """Looks `sys.stderr` up each time, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self.format(record)
        except Exception as error:
            message = f"the log call at {record.pathname}:{record.lineno} has failed with {type(error).__name__}"
            line = self.format(logging.LogRecord(record.name, logging.ERROR, "", 0, message, (), None))
        with suppress(OSError):
            # In one write, since several processes may share the stream.
            print(f"{line}\n", end="", file=sys.stderr, flush=True)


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
            line["exception"] = record.exc_text or self.formatException(record.exc_info)
        if record.stack_info:
            line["stack"] = record.stack_info
        for name, value in vars(record).items():
            if name not in _NOT_EXTRA:
                line.setdefault(str(name), _plain(value))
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
