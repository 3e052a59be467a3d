"""Mail to customers. It is retried here, so that no order waits for the mail server."""

from datetime import timedelta
from typing import Protocol

from stateflows_es import Action, Context, Event, Retry


class SendMail(Event):
    to: str
    text: str


class MailFailed(Event):
    to: str
    text: str
    cause: str


class Mailer(Protocol):
    """A call may be repeated after a crash or a failure. The mailer sends once for each `key`."""

    async def send(self, to: str, text: str, key: str) -> None: ...


mail = Action(
    "Mail", stateless=True, retry=Retry(attempts=5, delay=timedelta(minutes=1), on=(ConnectionError, TimeoutError))
)


@mail.run
async def deliver(ctx: Context[None], event: SendMail) -> None:
    await ctx.run(ctx.service(Mailer).send, event.to, event.text, ctx.idempotency_key, timeout=10)


@mail.on_failure
def give_up(ctx: Context[None], event: SendMail, error: Exception) -> None:
    ctx.publish(MailFailed(to=event.to, text=event.text, cause=str(error)))
