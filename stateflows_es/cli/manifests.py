"""`stateflows topics acls` and `topics strimzi`, which print what a cluster's owner applies. They need no Kafka."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated

import typer

from stateflows_es.cli.options import AppOption, JsonOption, PrefixOption, ServersOption, app_if_given, settings_from
from stateflows_es.cli.output import print_json
from stateflows_es.kafka.acls import acls_of, as_commands, placeholders_of, prefixes_that_reach, role_names
from stateflows_es.kafka.admin import DEFAULT_PARTITIONS
from stateflows_es.kafka.strimzi import as_yaml, kafka_topics, kafka_user
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.topics import is_prefix
from stateflows_es.settings import Settings

_FLAGS = {"other": "--calls", "source": "--source", "group": "--group", "target": "--to"}


def acls(
    roles: Annotated[
        list[str], typer.Option("--role", metavar="ROLE", help=f"{', '.join(role_names())}. May be repeated.")
    ],
    principal: Annotated[str, typer.Option(metavar="User:NAME", help="Who gets them.")],
    calls: Annotated[
        list[str] | None,
        typer.Option("--calls", "--called-by", metavar="APP", help="Another app that it talks to. May be repeated."),
    ] = None,
    sources: Annotated[
        list[str] | None,
        typer.Option("--source", metavar="TOPIC", help="A source, besides those of the app. May be repeated."),
    ] = None,
    groups: Annotated[
        list[str] | None, typer.Option("--group", metavar="GROUP", help="A consumer's group. May be repeated.")
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="PREFIX", help="What a rebuilder rebuilds to.")] = None,
    strimzi: Annotated[
        str | None, typer.Option(metavar="CLUSTER", help="Print a KafkaUser of this Strimzi cluster.")
    ] = None,
    command_config: Annotated[
        str | None, typer.Option(metavar="FILE", help="For kafka-acls.sh: the properties of whoever runs it.")
    ] = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the ACLs that a role needs, as kafka-acls.sh commands or a Strimzi KafkaUser."""
    given = {"other": calls or [], "source": sources or [], "group": groups or [], "target": [to] if to else []}
    _check_roles(roles, given)
    _check_names(principal, given)
    settings = settings_from(servers, prefix)
    own_prefix, own_sources = _prefix_and_sources(app, settings)
    given["source"] += own_sources
    given["other"] = [settings.prefixes.get(other, other) for other in given["other"]]
    granted = acls_of(roles, own_prefix, **given)
    _warn_of_overlaps([own_prefix, *given["target"]])
    if strimzi is not None:
        user = kafka_user(strimzi, principal, granted)
        print_json(user) if as_json else print(as_yaml(user))
    elif as_json:
        for acl in granted:
            print_json({"principal": principal, **acl._asdict()})
    else:
        connection = [f"--bootstrap-server={settings.bootstrap_servers}"]
        connection += [f"--command-config={command_config}"] if command_config else []
        print(*as_commands(granted, principal, connection), sep="\n")


def strimzi(
    cluster: Annotated[str, typer.Option(metavar="NAME", help="Of the Kafka resource.")],
    partitions: Annotated[int, typer.Option(min=1, max=4096, help="Fixed for good.")] = DEFAULT_PARTITIONS,
    replicas: Annotated[int, typer.Option(min=1, max=100)] = 3,
    app: AppOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the topics as Strimzi KafkaTopic resources. Once they exist, `topics create` adopts them."""
    own_prefix, _ = _prefix_and_sources(app, settings_from(None, prefix))
    for topic in kafka_topics(cluster, own_prefix, partitions, replicas):
        print_json(topic) if as_json else print(as_yaml(topic))


def _prefix_and_sources(reference: str | None, settings: Settings) -> tuple[str, list[str]]:
    app = app_if_given(reference, settings)
    return (settings.prefix or app.name, list(app._sources)) if app else (str(settings.prefix), [])


def _warn_of_overlaps(prefixes: Sequence[str]) -> None:
    for prefix in prefixes:
        for outer in prefixes_that_reach(prefix):
            print(
                f"warning: the ACLs of an app with the prefix {outer} also match the transactional ids of {prefix}, so "
                "its principals could abort that app's commits. If there is one, choose another prefix",
                file=sys.stderr,
            )


def _check_roles(roles: Sequence[str], given: Mapping[str, Sequence[str]]) -> None:
    if unknown := [role for role in roles if role not in role_names()]:
        raise UsageError(f"there is no role {excerpt(unknown[0])}. The roles are {', '.join(role_names())}")
    used = placeholders_of(roles)
    for name, flag in _FLAGS.items():
        if given[name] and name not in used:
            takers = [role for role in role_names() if name in placeholders_of([role])]
            raise UsageError(f"{flag} goes only with these roles: {', '.join(takers)}")
    if "target" in used and not given["target"]:
        raise UsageError("a rebuilder needs --to, the prefix that it rebuilds to")


def _check_names(principal: str, given: Mapping[str, Sequence[str]]) -> None:
    if not (re.fullmatch(r"\w+:\S.*", principal) and principal.isprintable()):
        raise UsageError(f"a principal is written like User:shop-worker, not {excerpt(principal)}")
    for placeholder, names in given.items():
        for name in names:
            # To Kafka, the name * means every one.
            is_group = placeholder == "group" and name.isprintable() and name.strip() not in ("", "*")
            if not (is_group or is_prefix(name)):
                raise UsageError(f"{_FLAGS[placeholder]} takes one plain name, not {excerpt(name)}")
