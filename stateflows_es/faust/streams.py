"""The channel that an agent is given."""

from typing import Any, TypeVar, overload

from faust.types import AppT, ChannelT

from stateflows_es.app import App
from stateflows_es.client.watch import Types
from stateflows_es.faust.consumer import read_committed
from stateflows_es.faust.security import use_security
from stateflows_es.faust.topic import NotificationTopic
from stateflows_es.faust.values import Notification
from stateflows_es.model.errors import UsageError
from stateflows_es.model.topics import PREFIX_RULE, Topic, is_prefix
from stateflows_es.settings import Settings

E = TypeVar("E")
F = TypeVar("F")
G = TypeVar("G")


# Without the first two, a type checker would see only the base class that the types share.
@overload
def notifications(faust_app: AppT, source: App | str, e: type[E], f: type[F], /) -> ChannelT[Notification[E | F]]: ...
@overload
def notifications(
    faust_app: AppT, source: App | str, e: type[E], f: type[F], g: type[G], /
) -> ChannelT[Notification[E | F | G]]: ...
@overload
def notifications(faust_app: AppT, source: App | str, /, *types: type[E]) -> ChannelT[Notification[E]]: ...
def notifications(faust_app: AppT, source: App | str, /, *types: type[Any]) -> ChannelT[Notification[Any]]:
    """The committed notifications of these types, for `@faust_app.agent(...)`.

    `source` is the app that publishes them, or its topic prefix. From then on the Faust app reads only
    committed records, on all its topics.
    """
    if not isinstance(faust_app, AppT):
        raise UsageError(f"notifications() takes a faust.App first, not {faust_app!r}")
    settings = Settings.read()
    prefix = (settings.prefix or source.name) if isinstance(source, App) else source
    if not is_prefix(prefix):
        raise UsageError(f"notifications() takes a Stateflows App or a prefix, which is {PREFIX_RULE}; not {source!r}")
    wanted = Types(types, "notifications()")
    read_committed(faust_app)
    use_security(faust_app, settings)
    return NotificationTopic(
        faust_app, topics=[Topic.NOTIFICATIONS.under(prefix)], value_type=wanted, value_serializer="raw"
    )
