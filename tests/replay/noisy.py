"""An app that prints wherever it can, and sends to a stateless action that a later release drops."""

import logging
import sys

from stateflows_es import Action, App, StateMachine
from tests.replay.tags import Shelf, Tag

print("importing")
logger = logging.Logger("noisy")
logger.addHandler(logging.StreamHandler(sys.stdout))

mail = Action("Mail", stateless=True)


@mail.run
def send_mail(ctx, event: Tag) -> None: ...


def build(factor, *others):
    shelf = StateMachine("Shelf", data=Shelf)

    @shelf.state("Idle", initial=True).on(Tag)
    def tell(ctx, event):
        print("telling")
        logger.warning("logging")
        ctx.data.total += factor * event.price
        ctx.send(mail["1"], event)

    return App("tags", [shelf, *others])


app, changed, without_mail = build(1, mail), build(2, mail), build(1)
