"""The hash chain that instances keep, so that each state names its whole history."""

import random
from hashlib import blake2s

from pydantic import BaseModel


class Chain(BaseModel):
    head: str = ""
    salt: str = ""
    links: int = 0


def next_head(head, tag, salt):
    return blake2s(f"{head}|{tag}|{salt}".encode(), digest_size=8).hexdigest()


def new_salt():
    """Differs in each run of a handler, so a turn that was lost cannot pass for the one that committed."""
    return f"{random.getrandbits(48):012x}"


def extend(chain, tag, salt=None):
    chain.salt = salt or new_salt()
    chain.head = next_head(chain.head, tag, chain.salt)
    chain.links += 1
    return chain.head
