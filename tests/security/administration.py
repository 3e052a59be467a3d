"""What a cluster's owner does: sets ACLs and SCRAM passwords. aiokafka has one ACL to a request, and no SCRAM."""

import asyncio
import hashlib
import os
import struct
from io import BytesIO

from aiokafka.protocol.admin import (
    CreateAclsRequest_v1,
    CreateAclsResponse_v1,
    DeleteAclsRequest_v1,
    DeleteAclsResponse_v1,
    DescribeAclsRequest_v1,
    DescribeAclsResponse_v1,
)

from tests.support.waiting import until

RESOURCES = {"topic": 2, "group": 3, "transactional-id": 5}
PATTERNS = {"literal": 3, "prefixed": 4}
OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Describe": 8, "DescribeConfigs": 10}
ANY, ALLOW = 1, 3
SCRAM = {"sha256": 1, "sha512": 2}
ITERATIONS = 4096


async def ask(servers, api_key, version, body):
    host, port = servers.split(":")
    reader, writer = await asyncio.open_connection(host, port)
    try:
        message = struct.pack(">hhih", api_key, version, 0, 0) + body
        writer.write(struct.pack(">i", len(message)) + message)
        size, _ = struct.unpack(">ii", await reader.readexactly(8))
        return BytesIO(await reader.readexactly(size - 4))
    finally:
        writer.close()


def bindings(principal, acls):
    return [
        (RESOURCES[resource], name, PATTERNS[pattern], principal, "*", OPERATIONS[operation], ALLOW)
        for resource, pattern, name, operations in acls
        for operation in operations
    ]


async def held_by(servers, principal):
    request = DescribeAclsRequest_v1(ANY, None, ANY, principal, None, ANY, ANY)
    response = DescribeAclsResponse_v1.decode(await ask(servers, 29, 1, request.encode()))
    return {(*resource, *acl) for *resource, acls in response.resources for acl in acls}


async def allow(servers, principal, acls):
    wanted = bindings(principal, acls)
    response = CreateAclsResponse_v1.decode(await ask(servers, 30, 1, CreateAclsRequest_v1(wanted).encode()))
    assert {code for code, _ in response.creation_responses} == {0}

    async def are_in_force():
        return set(wanted) <= await held_by(servers, principal)

    await until(are_in_force)


async def revoke(servers, principal, acls):
    unwanted = bindings(principal, acls)
    response = DeleteAclsResponse_v1.decode(await ask(servers, 31, 1, DeleteAclsRequest_v1(unwanted).encode()))
    assert all(code == 0 and matches for code, _, matches in response.filter_responses)

    async def are_gone():
        return not set(unwanted) & await held_by(servers, principal)

    await until(are_gone)


def _compact(data):
    return bytes([len(data) + 1]) + data


async def set_passwords(servers, passwords):
    """AlterUserScramCredentials, for both hashes. A request may name a user only once."""
    for hash_name, mechanism in SCRAM.items():
        users = []
        for user, password in passwords.items():
            salt = os.urandom(16)
            salted = hashlib.pbkdf2_hmac(hash_name, password.encode(), salt, ITERATIONS)
            how = struct.pack(">bi", mechanism, ITERATIONS)
            users.append(_compact(user.encode()) + how + _compact(salt) + _compact(salted) + b"\0")
        answer = await ask(servers, 51, 0, b"\0\x01" + bytes([len(users) + 1]) + b"".join(users) + b"\0")
        results = answer.read()
        assert all(_compact(user.encode()) + b"\0\0" in results for user in passwords)
    # The broker applies changes in their order, so it has these once it has a later one.
    await allow(servers, "User:nobody", [("group", "literal", os.urandom(8).hex(), ["Read"])])
