"""What the log may say of a failure. Its text can quote a payload, so that is for the debug level alone."""

import logging

from stateflows_es.model.calls import Aborted
from stateflows_es.model.errors import Imposed, StateflowsError
from stateflows_es.model.outcome import Outcome

logger = logging.getLogger("stateflows")


def may_quote() -> bool:
    return logger.isEnabledFor(logging.DEBUG)


def cause_of(outcome: Outcome, kept_in: str = "`stateflows history`") -> str:
    """The runtime's own reasons quote nothing, but for an abort, which repeats a callee's."""
    error = outcome.error
    if may_quote() or (isinstance(error, Imposed) and not isinstance(error, Aborted)):
        return repr("; ".join(map(str, outcome.errors)))
    return f"{type(error).__name__}, whose text is in {kept_in}" if error else f"the cause is in {kept_in}"


def name_of_error(error: Exception) -> str:
    """For one that is stored nowhere."""
    if isinstance(error, StateflowsError):
        return str(error)
    return repr(error) if may_quote() else f"{type(error).__name__}, whose text STATEFLOWS_LOG_LEVEL=debug shows"
