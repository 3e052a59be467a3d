"""Matching names as people type them: `Case ID` is `case_id`, and `create fine` is `CreateFine`."""

import re
import unicodedata
from collections.abc import Callable, Collection

from stateflows_es.loading.lines import shown

# Only breaks between words: `_id` is not `id`, and `-1` is not `1`.
_WORD_BREAK = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")


def plain(text: str) -> str:
    """The same for any letter case, for full-width letters, and for an accent that is saved apart from its letter."""
    return unicodedata.normalize("NFKC", text).casefold()


def _folded(name: str) -> str:
    return _WORD_BREAK.sub("", plain(name).strip())


def find_name(name: str, among: Collection[str], meaning: Callable[[str], str] = str) -> str | None:
    """The same name, else one spelled alike, provided that all those alike mean the same."""
    if name in among:
        return name
    folded = _folded(name)
    alike = [other for other in among if _folded(other) == folded]
    if len(set(map(meaning, alike))) > 1:
        raise ValueError(f"{shown(name)} could be any of {shown(alike)}. Spell it exactly.")
    return alike[0] if alike else None
