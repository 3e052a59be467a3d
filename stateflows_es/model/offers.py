"""What each worker can run, as its group is told."""

from collections.abc import Sequence

from msgspec import Struct


class Offer(Struct, frozen=True):
    versions: dict[str, tuple[int, ...]] = {}
    """By class."""
    start_on: dict[str, int] = {}
    """By class, the version that it would start new instances on if it were alone."""
    events: dict[str, tuple[str, ...]] = {}
    """By class, the types that any of its versions takes."""
    lacks: tuple[str, ...] = ()
    """The deployed versions that it has not, and that may have instances."""
    definitions: tuple[str, ...] = ()
    """As abilities, the forms of its versions that it can stand in for."""

    @property
    def abilities(self) -> frozenset[str]:
        versions = (version_ability(name, version) for name, known in self.versions.items() for version in known)
        events = (event_ability(name, event) for name, taken in self.events.items() for event in taken)
        return frozenset({*self.versions, *versions, *events, *self.definitions})

    def starts_among(self, offers: Sequence["Offer"]) -> dict[str, int]:
        """For each class of which they all have a version, the newest one that `start_on` allows."""
        starts = {}
        for name, known in self.versions.items():
            shared = set(known).intersection(*(offer.versions.get(name, ()) for offer in offers))
            if allowed := [version for version in shared if version <= self.start_on[name]]:
                starts[name] = max(allowed)
            elif shared:
                starts[name] = min(shared)
        return starts


def version_ability(class_key: str, version: int) -> str:
    return f"{class_key} v{version}"


def definition_ability(class_key: str, version: int, fingerprint: str) -> str:
    return f"{class_key} v{version} as {fingerprint}"


def event_ability(class_key: str, name: str) -> str:
    return f"{class_key} with the event {name}"
