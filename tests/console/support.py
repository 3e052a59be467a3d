"""Calls the console's JSON routes."""

from contextlib import asynccontextmanager

from stateflows_es.http import Gateway, Jwt
from tests.console import desk
from tests.http.support import SECRET, bearer, mounted

TICKET, METER, WALLET, VAULT = "StateMachine/Ticket", "StateMachine/Meter", "Entity/Wallet", "Entity/Vault"
INTAKE = "Activity/Intake"
BOSS, STAFF = bearer("boss", roles=["staff", "boss"]), bearer("clerk", roles=["staff"])


class Console:
    def __init__(self, http, headers=None):
        self.http = http
        self._headers = headers

    def of(self, headers):
        return Console(self.http, headers)

    async def get(self, route, class_key=None, instance=None, *, code=200, **parameters):
        parameters |= {"class": class_key, "instance": instance}
        given = {name: value for name, value in parameters.items() if value is not None}
        return await self.http.read(f"/dashboard/api/{route}", code, params=given, headers=self._headers)

    async def items(self, *arguments, **parameters):
        return (await self.get(*arguments, **parameters))["items"]

    async def names(self, *arguments, **parameters):
        return [row["instance"] for row in await self.items("instances", *arguments, **parameters)]

    async def act(self, deed, letter, /, *, code=200, **options):
        body = {name: letter.get(name) for name in ("address", "letter", "event_id")} | options
        response = await self.http.post(f"/dashboard/api/{deed}", json=body, headers=self._headers)
        assert response.status_code == code, response.text
        return response.json()


@asynccontextmanager
async def console(*, is_guarded=False):
    gateway = Gateway(desk.app, authentication=Jwt(key=SECRET) if is_guarded else None)
    if is_guarded:
        desk.lay_down_rules(gateway)
    async with mounted(gateway) as http:
        yield Console(http)


async def project(stage):
    await stage.run("projector", "--until-idle")
