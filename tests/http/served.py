"""The market's gateway with tokens and a custom endpoint, for `stateflows gateway`."""

from stateflows_es.http import Gateway, Instance, Jwt
from tests.http.market import Invoice, app, order
from tests.http.support import SECRET

gateway = Gateway(app, authentication=Jwt(key=SECRET), policy=lambda caller, instance: "banned" not in caller.roles)


@gateway.endpoint(order, "GET", "/quote")
def quote(instance: Instance, amount: int = 0) -> Invoice:
    return Invoice(paid_so_far=amount, ship_to=None)


@gateway.endpoint(order, "GET", "/whereabouts")
def whereabouts(instance: Instance) -> list[str]:
    return instance.states
