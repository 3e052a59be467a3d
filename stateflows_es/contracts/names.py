"""Users' names, in the few characters that Avro, AsyncAPI and every file system allow."""

import re
from collections import Counter
from collections.abc import Iterable
from hashlib import sha256


def plain_name(name: str) -> str:
    escaped = re.sub(r"[^\x00-\x7f]", lambda found: f"u{ord(found[0]):04X}", name)
    plain = re.sub(r"\W", "_", escaped)
    return plain if re.match(r"[A-Za-z_]", plain) else f"_{plain}"


def field_names(names: Iterable[str]) -> dict[str, str]:
    """One that Avro allows is kept, whatever the others are."""
    plain = {name: plain_name(name) for name in names}
    uses = Counter(plain.values())
    return {name: new if new == name or uses[new] == 1 else f"{new}_{digest(name)}" for name, new in plain.items()}


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:8]
