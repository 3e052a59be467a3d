"""An app's behaviors over HTTP. It needs the `http` extra."""

from stateflows_es.http.callers import Caller
from stateflows_es.http.endpoints import Instance
from stateflows_es.http.gateway import Gateway
from stateflows_es.http.jwt import Jwt

__all__ = ["Caller", "Gateway", "Instance", "Jwt"]
