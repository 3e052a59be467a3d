"""The console's routes."""

from typing import Any


def add_console(site: Any) -> None:
    pass
