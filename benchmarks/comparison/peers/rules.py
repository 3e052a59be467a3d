"""What every Python peer runs for an event: the oracle's plain branches, with no validation."""

import sys
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[3] / "examples" / "fines"))
from oracle import Case, apply, new_case

__all__ = ["Case", "consume", "new_case"]


def consume(case: Case, event: dict[str, Any]) -> bool:
    data = event["data"]
    return apply(case, event["type"], data.get("cents", 0), data.get("dismissal", ""))
