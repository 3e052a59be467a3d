"""An app's topics, and a role's user, as resources for the Strimzi operator."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any

from stateflows_es.kafka import topology
from stateflows_es.kafka.acls import Acl
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.topics import Topic

Resource = Mapping[str, Any]

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LONGEST_LABEL, _LONGEST_NAME = 63, 253
_THEIR_WORDS = {"transactional-id": "transactionalId", "prefixed": "prefix"}


def kafka_topics(cluster: str, prefix: str, partitions: int, replicas: int) -> Iterator[Resource]:
    for topic in Topic:
        name, wanted = topic.under(prefix), topology.wanted(topic)
        spec = {
            "topicName": name,
            "partitions": wanted.get("partitions", partitions),
            "replicas": replicas,
            "config": topology.config_of(wanted, replicas),
        }
        yield _resource("KafkaTopic", _resource_name(name), cluster, spec)


def kafka_user(cluster: str, principal: str, acls: Iterable[Acl]) -> Resource:
    """Strimzi derives the principal from the resource's name and its way of authenticating."""
    name = principal.removeprefix("User:").removeprefix("CN=")
    if not _is_name(name, _LONGEST_NAME):
        raise UsageError(
            "a KafkaUser is User:NAME for SCRAM or User:CN=NAME for mutual TLS, with a name of lower-case letters, "
            f"digits, dashes and dots; not {excerpt(principal)}"
        )
    spec = {
        "authentication": {"type": "tls" if principal.startswith("User:CN=") else "scram-sha-512"},
        "authorization": {"type": "simple", "acls": [_rule(acl) for acl in acls]},
    }
    return _resource("KafkaUser", name, cluster, spec)


def as_yaml(resource: Resource) -> str:
    return "\n".join(["---", *_lines(resource)])


def _rule(acl: Acl) -> Resource:
    kind, pattern = (_THEIR_WORDS.get(word, word) for word in (acl.resource, acl.pattern))
    return {"resource": {"type": kind, "name": acl.name, "patternType": pattern}, "operations": acl.operations}


def _resource(kind: str, name: str, cluster: str, spec: Resource) -> Resource:
    if not _is_name(cluster, _LONGEST_LABEL):
        raise UsageError(f"{excerpt(cluster)} is not the name of a Kafka resource, such as my-cluster")
    metadata = {"name": name, "labels": {"strimzi.io/cluster": cluster}}
    return {"apiVersion": "kafka.strimzi.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _is_name(text: str, longest: int) -> bool:
    return len(text) <= longest and re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", text) is not None


def _resource_name(topic: str) -> str:
    """The hash keeps apart topics that differ only in what Kubernetes does not allow."""
    if _is_name(topic, _LONGEST_NAME):
        return topic
    return "-".join([*re.findall("[a-z0-9]+", topic.lower()), sha256(topic.encode()).hexdigest()[:10]])


def _lines(mapping: Resource) -> Iterator[str]:
    """Each plain value is written as JSON, which YAML reads as the same value."""
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield f"{key}:"
            yield from (f"  {line}" for line in _lines(value))
        elif isinstance(value, list):
            yield f"{key}:"
            yield from (f"  {' ' if n else '-'} {line}" for item in value for n, line in enumerate(_lines(item)))
        else:
            yield f"{key}: {json.dumps(value, ensure_ascii=False)}"
