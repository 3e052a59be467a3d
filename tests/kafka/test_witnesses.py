"""Whom the adapter asks before it believes a leader. `trials/chaos/test_adapter.py` deposes a real one."""

import asyncio
from types import SimpleNamespace

import pytest
from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest

from stateflows_es.kafka.connection import Connection
from stateflows_es.kafka.dialer import Dialer
from stateflows_es.kafka.metadata import Term, TopicIdsRequest
from stateflows_es.kafka.witnesses import confirm
from stateflows_es.model.topics import Topic

ALL = [1, 2, 3]
FIRST, SECOND = Term(1, 0, ALL, ALL), Term(2, 1, ALL, [2, 3])


class Nodes(dict):
    """Each knows of a term, has failed, or is silent."""

    def get_random_node(self):
        return 3

    async def send(self, node, request):
        if isinstance(known := self[node], Exception):
            raise known
        if known is None:
            await asyncio.Event().wait()
        if not isinstance(request, TopicIdsRequest):
            return node
        return SimpleNamespace(topics=[SimpleNamespace(error_code=0, terms={0: known})])


@pytest.mark.parametrize("other", [FIRST, None, errors.NodeNotReadyError()])
async def test_one_of_two_followers_is_enough(other):
    assert await confirm(Nodes({2: other, 3: FIRST}), "topic", 0, FIRST) is None


@pytest.mark.parametrize(
    ("second", "third", "error"),
    [
        (None, SECOND, errors.NotLeaderForPartitionError),
        (errors.NodeNotReadyError(), errors.NodeNotReadyError(), errors.NodeNotReadyError),
    ],
)
async def test_a_later_term_or_no_witness_is_a_reason_to_ask_again(second, third, error):
    with pytest.raises(error) as failure:
        await confirm(Nodes({2: second, 3: third}), "topic", 0, FIRST)
    assert failure.value.retriable


async def test_a_leader_that_was_alone_in_sync_is_not_believed_for_ever():
    nodes = Nodes.fromkeys(ALL, Term(1, 0, ALL, [1]))
    connection = Connection(nodes, "")
    assert await connection.ask_true_leader("topic", 0, "who?") == 1
    nodes |= {2: SECOND, 3: SECOND}
    assert await connection.ask_true_leader("topic", 0, "who?") == 2


async def test_a_silent_broker_does_not_hold_up_a_connection_to_another(stage, monkeypatch):
    dial, is_dialling = Dialer.dial, asyncio.Event()

    async def dial_in_vain_once(*arguments, **options):
        if not is_dialling.is_set():
            is_dialling.set()
            await asyncio.Event().wait()
        return await dial(*arguments, **options)

    async with stage.log() as log:
        client = log.connection.client
        [broker] = client.cluster.brokers()
        monkeypatch.setattr(client.cluster, "broker_metadata", lambda node: broker)
        monkeypatch.setattr(Dialer, "dial", dial_in_vain_once)
        silent = asyncio.create_task(client.ready(7))
        await is_dialling.wait()
        assert await asyncio.wait_for(client.ready(8), 60)
        assert silent.cancel()


async def test_a_fetch_has_the_last_version_that_only_a_leader_answers(stage, monkeypatch):
    versions, build = set(), FetchRequest.build
    monkeypatch.setattr(FetchRequest, "build", lambda self, kind: versions.add(kind.API_VERSION) or build(self, kind))
    await stage.produce((b"key", b"value"))
    async with stage.log() as log, log.reader((Topic.EVENTS, 0)) as reader:
        assert (await reader.read(0)).position == 1
    assert versions == {10}
