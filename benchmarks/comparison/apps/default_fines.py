"""The fines example with the default `publish_info=True`, which the example itself turns off."""

from stateflows_es._fines.app import fine

from stateflows_es import App

fine._blueprint.publish_info = True

app = App("fines", [fine])
