"""What ties an embedded behavior, and every message about it, to one entry of its host's state."""

from msgspec import Struct


class Entry(Struct, frozen=True, gc=False):
    """One stay in a state. The host keeps it until it leaves, and the child keeps a copy until it starts again."""

    state: str
    id: str
    child: str = ""
    """The class of the behavior that the state hosts, if it hosts one."""
    reports: bool = False
    """Whether the state has a transition for the child's end."""
