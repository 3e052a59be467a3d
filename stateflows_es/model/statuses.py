"""How an event ended, and where an instance is in its life."""

from enum import StrEnum


class Status(StrEnum):
    """How an event ended. The values are the names used on the wire."""

    INITIALIZED = "Initialized"
    NOT_INITIALIZED = "NotInitialized"
    UNDELIVERED = "Undelivered"
    REJECTED = "Rejected"
    INVALID = "Invalid"
    DEFERRED = "Deferred"
    CONSUMED = "Consumed"
    NOT_CONSUMED = "NotConsumed"
    FAILED = "Failed"
    FORWARDED = "Forwarded"
    CANCELLED = "Cancelled"
    DUPLICATED = "Duplicated"
    OVERLOADED = "Overloaded"
    ACCEPTED = "Accepted"
    ABORTED = "Aborted"


class Lifecycle(StrEnum):
    NOT_INITIALIZED = "NotInitialized"
    INITIALIZED = "Initialized"
    FINALIZED = "Finalized"


# For the paths that every turn takes: Python 3.11 is slow to look a member up on its enum.
NOT_INITIALIZED, INITIALIZED, FINALIZED = Lifecycle

# After any other status the same id may be sent again, and runs.
LEAVES_RECEIPT = frozenset(
    {
        Status.INITIALIZED,
        Status.INVALID,
        Status.DEFERRED,
        Status.CONSUMED,
        Status.NOT_CONSUMED,
        Status.FORWARDED,
        Status.ACCEPTED,
    }
)
# The event could not be run.
FAULTS = frozenset({Status.FAILED, Status.INVALID, Status.UNDELIVERED, Status.ABORTED, Status.CANCELLED})
# The turn has changed nothing.
ROLLS_BACK = frozenset(
    {Status.REJECTED, Status.NOT_INITIALIZED, Status.INVALID, Status.FAILED, Status.ABORTED, Status.UNDELIVERED}
)
# A joined call that ends so keeps its transaction from committing, whatever its caller does.
SPOILS_TRANSACTION = frozenset({Status.FAILED, Status.ABORTED, Status.CANCELLED})
# The instance turned the event away. That is an answer to a built-in event, and a loss for any other.
REFUSALS = frozenset({Status.REJECTED, Status.NOT_INITIALIZED})
