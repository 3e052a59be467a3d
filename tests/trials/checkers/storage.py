"""The snapshots agree with the journal, and the stored records have no unfinished work."""

from stateflows_es.model.topics import Topic
from stateflows_es.wire.avro import Schema
from stateflows_es.wire.delta import WrongBase, apply_patch
from tests.trials.checkers.evidence import Violation

IMAGE, MARKER = Schema("Image"), Schema("Marker")

_LASTING = (
    *("instance/", "receipt/", "expiry/", "letter/", "letters/", "takeovers/", "retained/", "sequence/"),
    *("subscriber/", "audience/", "subscription/", "called/", "sent/", "progress/"),
)


def check(history):
    for partition, (changes, stored) in enumerate(zip(history.changes, history.stored, strict=True)):
        for name in stored:
            if not name.startswith(_LASTING):
                yield Violation("unfinished", f"partition {partition} still has {name}")
        restored = _restore(history.evidence.records[Topic.SNAPSHOTS][partition], changes)
        if restored != stored:
            for name in sorted(
                name for name in restored.keys() | stored.keys() if restored.get(name) != stored.get(name)
            ):
                yield Violation("snapshot", f"on partition {partition}, {name} is not restored as the journal has it")


def _restore(snapshots, changes):
    """As docs/wire.md says."""
    latest = {record.key.decode(): record.value for record in snapshots}
    covered = MARKER.decode(marker)["covered"] if (marker := latest.pop("marker", None)) else 0
    images = {name: IMAGE.decode(value) for name, value in latest.items() if value is not None}
    stored = {name: _whole(name, images) for name, image in images.items() if not image["part"]}
    for offset, change in changes:
        name = change["record"]
        if offset < covered or (name in images and offset < images[name]["offset"]):
            continue
        if change["operation"] == "Put":
            stored[name] = change["value"]
        elif change["operation"] == "Delete":
            stored.pop(name, None)
        elif name in stored:
            try:
                stored[name] = apply_patch(stored[name], change["value"])
            except WrongBase:
                stored[name] = b"a patch did not fit"
    return stored


def _whole(name, images):
    further = (images.get(f"+{part}/{name}", {"value": b""}) for part in range(1, images[name]["parts"]))
    return b"".join(image["value"] for image in (images[name], *further))
