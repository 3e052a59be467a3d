"""What `topics acls` and `topics strimzi` print."""

import json
import re
import shlex
import subprocess

import pytest
import yaml
from typer.testing import CliRunner

from stateflows_es.cli.main import commands
from stateflows_es.kafka.acls import acls_of, role_names
from stateflows_es.model.errors import UsageError
from stateflows_es.model.topics import Topic
from tests.docs.test_examples import blocks
from tests.security.cluster import printed
from tests.support.stage import REPOSITORY

MANUAL = REPOSITORY / "docs" / "security.md"
KUBERNETES_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"


def acls(*options, role="worker", principal="User:shop"):
    return printed("topics", "acls", "--prefix", "shop", "--role", role, "--principal", principal, *options)


def granted(*options, **others):
    lines = map(json.loads, acls("--json", *options, **others).splitlines())
    return {(acl["resource"], acl["pattern"], acl["name"], each) for acl in lines for each in acl["operations"]}


def test_who_may_write_what():
    def writers_of(topic):
        grants = ((role, acl) for role in role_names() for acl in acls_of([role], "shop", target=["new"]))
        return {role for role, acl in grants if acl.name == topic.under("shop") and "Write" in acl.operations}

    senders = {"client", "gateway", "loader", "operator", "producer", "requester"}
    others = {Topic.EVENTS: senders, Topic.CATALOG: {"admin", "loader", "operator"}}
    assert {topic: writers_of(topic) for topic in Topic} == {t: {"worker", *others.get(t, ())} for t in Topic}
    assert [acl.name for acl in acls_of(role_names(), "shop") if acl.pattern != "literal"] == [
        "shop.load-",
        "shop.partition-",
    ]


@pytest.mark.parametrize(
    ("longer", "is_reached"),
    [("shop2", False), ("shop.eu", False), ("shop.load", False), ("shop.load-test", True), ("shop.partition-b", True)],
)
def test_an_apps_acls_reach_a_longer_prefix_only_where_the_command_warns(longer, is_reached):
    ours, theirs = acls_of(role_names(), "shop"), acls_of(role_names(), longer)
    shared = {
        (acl.resource, other.name)
        for acl in ours
        for other in theirs
        if other.name.startswith(longer)
        and (other.name.startswith(acl.name) if acl.pattern == "prefixed" else other.name == acl.name)
    }
    assert {resource for resource, _ in shared} == ({"transactional-id"} if is_reached else set())
    for options in f"--prefix {longer} --role worker", f"--prefix old --role rebuilder --to {longer}":
        result = CliRunner().invoke(commands, f"topics acls --principal User:any {options}")
        assert result.exit_code == 0 and ("with the prefix shop also match" in result.stderr) is is_reached


def test_calls_follow_the_prefixes_and_sources_come_from_the_app(monkeypatch):
    monkeypatch.setenv("STATEFLOWS_PREFIXES", "billing=eu.billing")
    added = granted("--calls", "billing", "-A", "examples.orders.app:app", "--source", "refunds") - granted()
    assert {(name, operation) for *_, name, operation in added if not operation.startswith("Describe")} == {
        ("eu.billing.internal", "Write"),
        ("eu.billing.control", "Write"),
        ("eu.billing.catalog", "Read"),
        ("payments", "Read"),
        ("refunds", "Read"),
    }


def test_a_shell_makes_the_same_acls_of_the_commands_whatever_the_names_hold(tmp_path):
    principal, options = "User:CN=O'Neil, O=$(touch x) `y`", ("--role", "consumer", "--group", "-a; b")
    script = f'kafka-acls.sh() {{ printf "%s\\t" "$@"; echo; }}\n{acls(*options, principal=principal)}'
    found = set()
    for line in subprocess.check_output(["bash", "-c", script], cwd=tmp_path, text=True).splitlines():
        flags = [word.removeprefix("--").partition("=")[::2] for word in line.split("\t")]
        assert dict(flags)["allow-principal"] == principal
        found |= {
            (kind, dict(flags)["resource-pattern-type"], name, operation)
            for kind, name in flags
            for flag, operation in flags
            if kind in ("topic", "group", "transactional-id") and flag == "operation"
        }
    assert found == granted(*options) and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("principal", "kind"), [("User:no", "scram-sha-512"), ("User:CN=no", "tls")])
def test_a_kafka_user(principal, kind):
    options = "--strimzi", "123", "--role", "consumer", "--group", 'ü "😀": #x'
    user = yaml.safe_load(acls(*options, principal=principal))
    assert user == json.loads(acls(*options, "--json", principal=principal))
    assert user["metadata"] == {"name": "no", "labels": {"strimzi.io/cluster": "123"}}
    assert user["spec"]["authentication"] == {"type": kind}
    rules = user["spec"]["authorization"]["acls"]
    assert sum(len(rule["operations"]) for rule in rules) == len(granted(*options[2:]))
    ids = {"type": "transactionalId", "name": "shop.partition-", "patternType": "prefix"}
    assert {"resource": ids, "operations": ["Write"]} in rules


def test_kafka_topics_have_valid_and_distinct_names_for_any_prefix():
    names = []
    for prefix in "shop", "Shop", "my_shop", "my-shop", "-shop-", "a..b", "_", "X" * 200:
        topics = list(yaml.safe_load_all(printed("topics", "strimzi", "--cluster", "main", f"--prefix={prefix}")))
        assert [topic["spec"]["topicName"] for topic in topics] == [topic.under(prefix) for topic in Topic]
        names += [topic["metadata"]["name"] for topic in topics]
    assert len(set(names)) == len(names) and "shop.journal" in names
    assert all(re.fullmatch(KUBERNETES_NAME, name) and len(name) <= 253 for name in names)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--role boss", "there is no role 'boss'. The roles are admin, worker"),
        ("--principal shop", "a principal is written like User:shop-worker"),
        ("--principal 'User:a\nb'", "a principal is written like"),
        ("--group readers", "--group goes only with these roles: consumer"),
        ("--role rebuilder", "a rebuilder needs --to"),
        ("--source *", "--source takes one plain name"),
        ("--calls a,b", "--calls takes one plain name"),
        ("--role consumer --group *", "--group takes one plain name"),
        ("--strimzi main --principal User:Shop", "a KafkaUser is User:NAME for SCRAM"),
        ("--strimzi My_Cluster", "is not the name of a Kafka resource"),
    ],
)
def test_a_wrong_call(options, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        acls(*shlex.split(options))


def test_the_manual_lists_every_role_and_its_commands_print_what_it_says():
    assert re.findall(r"^\| `([a-z]+)` \|", MANUAL.read_text(), re.MULTILINE) == role_names()
    examples = [each for _, block in blocks(MANUAL, "console") for each in re.findall(r"\$ (.*)\n([^$]*)", block)]
    assert examples
    for command, shown in examples:
        pattern = r"(?:.*\n)*".join(map(re.escape, shown.split("...\n")))
        assert re.fullmatch(pattern, printed(*shlex.split(command)[1:]))
