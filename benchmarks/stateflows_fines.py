"""The fines example with the default `publish_info=True`, which the example itself turns off."""

from stateflows_es._fines.app import app, fine

fine._blueprint.publish_info = True

__all__ = ["app"]
