"""The options that most commands share, and the app that they name."""

import os
from typing import Annotated, Any

import typer

from stateflows_es.app import App
from stateflows_es.cli.importing import module_from
from stateflows_es.model.errors import UsageError
from stateflows_es.settings import Settings


def _export_database(url: str | None) -> None:
    """The gateway, and the processes of `dev`, read their own settings."""
    if url:
        os.environ["STATEFLOWS_DATABASE_URL"] = url


AppOption = Annotated[
    str | None,
    typer.Option("--app", "-A", metavar="APP", help="module:attribute or file.py:attribute. [STATEFLOWS_APP]"),
]
ServersOption = Annotated[
    str | None,
    typer.Option("--bootstrap-servers", "-b", metavar="HOST:PORT", help="Kafka. [STATEFLOWS_BOOTSTRAP_SERVERS]"),
]
PrefixOption = Annotated[
    str | None, typer.Option("--prefix", help="Of the topics; by default the app's name. [STATEFLOWS_PREFIX]")
]
DatabaseOption = Annotated[
    str | None,
    typer.Option(
        "--database-url",
        metavar="URL",
        callback=_export_database,
        help="PostgreSQL. Other users can see a flag, so keep a password in the variable. [STATEFLOWS_DATABASE_URL]",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
KeyArgument = Annotated[str, typer.Argument(help="Such as host/StateMachine/Order/42.", show_default=False)]

given_before_command: dict[str, str | None] = {}
"""`stateflows -A shop:app worker` means the same as `stateflows worker -A shop:app`."""


def settings_from(servers: str | None, prefix: str | None, **others: Any) -> Settings:
    given = given_before_command
    return Settings.read(
        bootstrap_servers=servers or given.get("servers"), prefix=prefix or given.get("prefix"), **others
    )


def app_if_given(reference: str | None, settings: Settings) -> App | None:
    """For commands that only need to find the topics, for which a prefix is enough."""
    return None if settings.prefix and not reference_to(reference) else app_from(reference)


def app_name_from(reference: str | None, settings: Settings) -> str | None:
    return name_of_app(app_if_given(reference, settings))


def name_of_app(app: App | None) -> str | None:
    return None if app is None else app.name


def app_from(reference: str | None) -> App:
    reference = reference_to(reference)
    if not reference:
        raise UsageError("no app is given: pass -A module:attribute or -A file.py:attribute, or set STATEFLOWS_APP")
    source, _, attribute = reference.partition(":")
    module = module_from(source)
    app = getattr(module, attribute or "app", None)
    if not isinstance(app, App):
        apps = [f"{source}:{name}" for name, value in vars(module).items() if isinstance(value, App)]
        hint = f"did you mean {' or '.join(apps)}?" if apps else "it defines none"
        raise UsageError(f"{source} has no App named {attribute or 'app'}; {hint}")
    return app


def reference_to(given: str | None) -> str | None:
    return given or given_before_command.get("app") or os.environ.get("STATEFLOWS_APP")
