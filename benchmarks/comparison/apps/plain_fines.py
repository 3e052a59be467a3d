"""The fines example as it is, with `publish_info=False`."""

from stateflows_es._fines.app import app

__all__ = ["app"]
