"""An app of both kinds, for the commands to import."""

from stateflows_es import Action, App, Context
from tests.hosted.support import Notes
from tests.kinds.support import Stock, shelves

shelf = shelves(publish=True)
tally, relay = Action("Tally", data=Notes), Action("Relay", stateless=True)


@tally.run
def count(ctx: Context[Notes], event: Stock) -> None:
    ctx.data.texts.append(str(event.count))


@relay.run
async def pass_on(ctx: Context[None], event: Stock) -> None:
    for behavior in shelf, tally:
        ctx.send(behavior[ctx.instance], event)


app = App("depot", [shelf, tally, relay])
