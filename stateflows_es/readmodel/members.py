"""Shares the partitions among the projectors that are alive. It only avoids waste: the positions keep order."""

from datetime import timedelta
from uuid import uuid4

from stateflows_es.readmodel.database import Connection

_RENEW = """
    WITH forgotten AS (DELETE FROM projectors WHERE expires < now() - interval '1 day' AND name <> $1)
    INSERT INTO projectors VALUES ($1, now() + $2) ON CONFLICT (name) DO UPDATE SET expires = excluded.expires
"""
# A frozen projector may hold locks, and no timeout of the server's ends a statement that is half sent.
_EVICT = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = current_user AND xact_start IS NOT NULL
        AND application_name IN (SELECT name FROM projectors WHERE expires < now())
"""
ALIVE = "SELECT name FROM projectors WHERE expires > now() AND name IN (SELECT application_name FROM pg_stat_activity)"


class Member:
    def __init__(self, lease: float) -> None:
        self.name = f"stateflows projector {uuid4().hex[:12]}"
        """Its connections carry this as their `application_name`."""
        self._lease = timedelta(seconds=lease)

    async def beat(self, connection: Connection, partitions: int) -> range:
        """Gives its share."""
        await connection.execute(_RENEW, self.name, self._lease)
        await connection.execute(_EVICT)
        names = sorted({self.name, *(row["name"] for row in await connection.fetch(ALIVE))})
        return range(names.index(self.name), partitions, len(names))
