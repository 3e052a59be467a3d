"""Errors whose message is written for the user, and so needs no traceback."""


class StateflowsError(Exception):
    """The base of all errors that name their cause and what to do about it."""


class DefinitionError(StateflowsError):
    """A behavior, an event type or an app is defined wrongly."""


class UsageError(StateflowsError, ValueError):
    """A key, a setting or an argument is wrong."""


class Unstorable(StateflowsError):
    """A value would not come back the same from JSON."""


class OutcomeUnknown(StateflowsError, TimeoutError):
    """No answer came in time. The event may have run, or may still run."""
