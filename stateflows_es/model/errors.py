"""Errors whose message is written for the user, and so needs no traceback."""

import traceback
from contextlib import suppress

_EXCERPT_LENGTH = 80


class StateflowsError(Exception):
    """The base of all errors that name their cause and what to do about it."""


class DefinitionError(StateflowsError):
    """A behavior, an event type or an app is defined wrongly."""


class UsageError(StateflowsError, ValueError):
    """A key, a setting or an argument is wrong."""


class Imposed(StateflowsError):
    """The runtime has failed a turn, for a reason that lies outside the definition and its event."""


class Unstorable(StateflowsError):
    """A value would not come back the same from JSON."""


class OutcomeUnknown(StateflowsError, TimeoutError):
    """No answer came in time. The event may have run, or may still run."""


def describe(error: BaseException) -> str:
    if isinstance(error, StateflowsError):
        return str(error)
    return "".join(traceback.format_exception_only(error)).strip()


def add_note(error: BaseException, note: str) -> None:
    with suppress(AttributeError):  # It is a frozen dataclass.
        error.add_note(note)


def as_exception(error: BaseException) -> Exception:
    if isinstance(error, Exception):
        return error
    wrapped = RuntimeError(describe(error))
    wrapped.__cause__ = error
    return wrapped


def excerpt(text: str) -> str:
    """Quotes a sender's text, cut short so that it cannot crowd the cause out of a message."""
    return repr(text) if len(text) <= _EXCERPT_LENGTH else f"{text[:_EXCERPT_LENGTH]!r}..."
