"""What the tests of the local services share."""

import asyncio
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import asyncpg
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic


def listener(port: int = 0) -> socket.socket:
    return socket.create_server(("127.0.0.1", port))


def port_of(address: str) -> int:
    return int(address.rpartition(":")[2])


def write_script(path: Path, body: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def listening_hosts(pid: int) -> list[str]:
    """The host of each TCP socket that a process listens on."""
    if sys.platform != "linux":
        command = ["lsof", "-nP", "-a", f"-p{pid}", "-iTCP", "-sTCP:LISTEN", "-Fn"]
        lines = subprocess.check_output(command, text=True).splitlines()
        return [line[1:].rpartition(":")[0] for line in lines if line.startswith("n")]
    owned = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # it has been closed meanwhile
            owned.add(link.readlink().name)
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    listening = "0A"
    hosts = [row[1].partition(":")[0] for row in rows if row[3] == listening and f"socket:[{row[9]}]" in owned]
    return ["127.0.0.1" if host == "0100007F" else host for host in hosts]


async def ask(url: str, statement: str) -> object:
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(statement)
    finally:
        await connection.close()


async def topics(address: str) -> set[str]:
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    try:
        return set(await admin.list_topics())
    finally:
        await admin.close()


async def commit_to_new_topic(address: str, topic: str, value: bytes) -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    try:
        await admin.create_topics([NewTopic(topic, 1, 1)])
    finally:
        await admin.close()
    async with (
        AIOKafkaProducer(bootstrap_servers=address, transactional_id=topic) as producer,
        producer.transaction(),
    ):
        await producer.send_and_wait(topic, value)


async def read_first_in_group(address: str, topic: str) -> bytes:
    async with AIOKafkaConsumer(
        topic,
        bootstrap_servers=address,
        group_id=topic,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
    ) as consumer:
        return bytes((await asyncio.wait_for(consumer.getone(), 30)).value)
