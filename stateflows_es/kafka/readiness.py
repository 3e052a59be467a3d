"""Kafka confirms a new topic before its brokers know of it, and names a leader before that has made its log."""

import math
from functools import partial

from aiokafka import errors
from aiokafka.protocol.offset import OffsetRequest

from stateflows_es.kafka.connection import Connection, raise_for
from stateflows_es.kafka.metadata import TopicIdsRequest
from stateflows_es.kafka.reader import LATEST


async def await_new_topics(connection: Connection, names: list[str]) -> None:
    """The next request may go to any broker that is up, from a client that does not ask twice."""

    async def advance(node: int, before: float) -> int:
        unready = await _find_unready(connection, node, names)
        if len(unready) >= before:
            topics = ", ".join(sorted({topic for topic, _ in unready}))
            raise_for(unready[0][1], f"from broker {node}, for {topics}", needs=f"Describe on {topics}")
        return len(unready)

    for broker in connection.client.cluster.brokers():
        left = math.inf
        # Patience starts anew with each step, since thousands of logs take longer to make.
        while left:
            left = await connection.persist("a request for the new topics", partial(advance, broker.nodeId, left))


async def _find_unready(connection: Connection, node: int, names: list[str]) -> list[tuple[str, int]]:
    """The topic and error of each partition that this broker leads and does not serve. One that is down has none."""
    try:
        led = []
        for topic in (await connection.client.send(node, TopicIdsRequest(names))).topics:
            raise_for(topic.error_code, topic.name, needs=f"Describe on the topic {topic.name}")
            led.append((topic.name, [(number, LATEST) for number, leader in topic.leaders.items() if leader == node]))
        answer = await connection.client.send(node, OffsetRequest(replica_id=-1, isolation_level=0, topics=led))
    except (errors.NodeNotReadyError, errors.KafkaConnectionError):
        return []
    return [(name, error) for name, partitions in answer.topics for _, error, *_ in partitions if error]
