"""What becomes of an event whose resource is in full use: it waits at the head of its mailbox, or is `Overloaded`."""

from collections.abc import Callable
from functools import partial

from stateflows_es.model.envelope import Envelope
from stateflows_es.model.statuses import Status
from stateflows_es.runtime.endings import Endings
from stateflows_es.runtime.mailboxes import Mailboxes, overtakes
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.releases import Releases
from stateflows_es.runtime.resources.permits import Permits

# Every commit lists the unfinished offsets, so further heads are stored.
_WAITING_IN_MEMORY = 500


class Admission:
    def __init__(
        self,
        clock: Clock,
        permits: Permits,
        mailboxes: Mailboxes,
        releases: Releases,
        endings: Endings,
    ) -> None:
        self._clock = clock
        self._permits = permits
        self._mailboxes = mailboxes
        self._releases = releases
        self._endings = endings

    def lets_run(self, envelope: Envelope, now: int) -> bool:
        """An operator's command needs no permit, and a duplicate must not be told that nothing has run."""
        return (
            self._permits.may_start(envelope.key) or overtakes(envelope) or not self._releases.would_run(envelope, now)
        )

    def wait(self, envelope: Envelope, run: Callable[[str, int], object], queued: bool) -> bool:
        """Returns False if the event needs a mailbox. That stays busy meanwhile, as if its head were running."""
        key = envelope.key
        if not queued:
            self._mailboxes.start_again(key)
            return False
        may_be_told = envelope.is_awaited(self._clock()) and not self._mailboxes.may_have_begun(key)
        refuse = partial(self._refuse, key) if may_be_told else None
        # A calling turn would fail for a restart that its call can simply outlast.
        waiter = self._permits.wait(key, partial(run, key), refuse, is_told_of_stop="replyto" in envelope.attributes)
        if waiter is not None and len(self._permits.waiting) > _WAITING_IN_MEMORY:
            self._mailboxes.pin_head(key)
        return True

    def _refuse(self, key: str, cause: str) -> bool:
        """A waiter does not keep its event, which may have been stored to free the memory."""
        envelope = self._mailboxes.head(key)
        if not envelope.is_awaited(self._clock()):
            return False
        self._endings.decline(envelope, Status.OVERLOADED, cause, True)
        return True
