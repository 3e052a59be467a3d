"""How much traffic there is, and on how many instances."""

from typing import NamedTuple


class Size(NamedTuple):
    senders: int
    pause: float
    """The mean seconds between a sender's operations."""
    instances: int
    """Of each class."""
    lull: float
    """The seconds for which nothing must move before the work counts as done."""
    least_share: float
    """The least share that the seed may leave a kind of operation, of its usual one."""


SMALL = Size(senders=4, pause=0.1, instances=3, lull=1.0, least_share=0)
LARGE = Size(senders=16, pause=0.2, instances=12, lull=8.0, least_share=0.5)
