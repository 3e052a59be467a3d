"""Connections to one deployment's schema, and errors that say what to do."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import sha256
from typing import TYPE_CHECKING, TypeAlias

import asyncpg

from stateflows_es.model.errors import StateflowsError
from stateflows_es.readmodel import NO_DATABASE
from stateflows_es.settings import Settings

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Connection = asyncpg.Connection

# Each of our queries has an index. A plan made while a table was still empty would go on scanning it, and a bitmap
# reads all that matches before it gives the first row.
BY_INDEX = {"enable_seqscan": "off", "enable_bitmapscan": "off", "jit": "off"}
MOST_BYTES = 32 << 20
"""Of records and instances in one page or batch, beyond its last."""

_CONNECT_SECONDS = 5
_LONGEST_NAME, _DIGEST_DIGITS = 63, 16
_ABOUT_TLS = ("root certificate", "`sslmode`", "could not determine location")
_QUOTING_VALUES = (asyncpg.DataError, asyncpg.IntegrityConstraintViolationError)
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


class Unavailable(StateflowsError):
    """The read model cannot be used now."""


class Unreachable(Unavailable):
    """There is no connection to be had, or it broke."""


class NotProjected(Unavailable):
    def __init__(self, schema: str) -> None:
        super().__init__(f"PostgreSQL has no read model {schema} yet: run `stateflows projector`")


def fits(size: str, order: str) -> str:
    """An SQL test of whether the rows before this one have left room for it."""
    # A frame with EXCLUDE would be summed afresh for each row.
    so_far, own = (f"sum(coalesce({size}, 0)) OVER (ORDER BY {order} {frame})" for frame in ("", "RANGE CURRENT ROW"))
    return f"{so_far} - {own} < {MOST_BYTES}"


def schema_of(prefix: str) -> str:
    name = f"stateflows_{prefix}"
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - _DIGEST_DIGITS - 1]}~{sha256(prefix.encode()).hexdigest()[:_DIGEST_DIGITS]}"


class Database:
    """A pool that connects when it is first used, and again whenever it has to."""

    def __init__(self, settings: Settings, prefix: str, name: str, size: int, **parameters: str) -> None:
        self.prefix = prefix
        self.schema = schema_of(prefix)
        self.quoted_schema = f'"{self.schema}"'  # A prefix has no quotes.
        self._url = settings.database_url
        self._size = size
        self._parameters = {
            "application_name": name,
            "search_path": f"{self.quoted_schema}, public",
            "default_transaction_isolation": "read committed",
            **parameters,
        }
        self._pool: asyncpg.Pool[asyncpg.Record] | None = None

    async def __aenter__(self) -> "Database":
        if self._url is not None:
            self._pool = await asyncpg.create_pool(
                self._url.get_secret_value(),
                min_size=0,
                max_size=self._size,
                reset=_keep_as_it_is,
                timeout=_CONNECT_SECONDS,
                server_settings=self._parameters,
            )
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.terminate()

    async def reconnect(self) -> None:
        if self._pool is not None:
            await self._pool.expire_connections()

    @asynccontextmanager
    async def transaction(self, begin: str = "BEGIN") -> AsyncIterator[Connection]:
        """Raises `Unavailable` for whatever PostgreSQL or the way there does wrong."""
        if self._pool is None:
            raise Unavailable(NO_DATABASE)
        connection = await self._acquire(self._pool)
        try:
            with self._explaining():
                await connection.execute(begin)
                yield connection
                await connection.execute("COMMIT")
        except BaseException:
            # A rollback would wait for a server that may be the very trouble.
            with suppress(asyncpg.InterfaceError):
                connection.terminate()
            raise
        finally:
            await self._pool.release(connection)

    async def _acquire(self, pool: "asyncpg.Pool[asyncpg.Record]") -> Connection:
        try:
            return await pool.acquire()
        except (ValueError, IndexError) as error:  # Its message may quote a part of the URL.
            if isinstance(error, ssl.SSLError) or str(error).startswith(_ABOUT_TLS):
                raise Unavailable(f"cannot connect to PostgreSQL with TLS: {error}") from None
            raise Unavailable(
                "STATEFLOWS_DATABASE_URL cannot be read. It must look like postgresql://user:password@host:5432/"
                "database, with any special characters of the password percent-encoded"
            ) from None
        except (*_FAILURES, OverflowError) as error:
            raise _unreachable(error) from None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (asyncpg.UndefinedTableError, asyncpg.InvalidSchemaNameError):
            raise NotProjected(self.schema) from None
        except asyncpg.QueryCanceledError:
            raise too_slow() from None
        except asyncpg.InsufficientPrivilegeError as error:
            raise Unavailable(f"PostgreSQL refuses: {error}. Grant that to the role, or use another") from None
        except _FAILURES as error:
            if isinstance(error, asyncpg.PostgresError) and not is_lost_connection(error):
                cause = type(error).__name__ if isinstance(error, _QUOTING_VALUES) else error
                raise Unavailable(f"PostgreSQL has failed on {self.schema}: {cause}. Look at its log") from error
            raise _unreachable(error) from error


def is_lost_connection(error: BaseException) -> bool:
    return isinstance(error, asyncpg.PostgresConnectionError | asyncpg.OperatorInterventionError)


def too_slow() -> Unavailable:
    return Unavailable(
        "PostgreSQL took too long to answer. Check its load, and narrow a filter on age or data by behavior or state"
    )


def _unreachable(error: Exception) -> Unreachable:
    cause = str(error) or type(error).__name__
    return Unreachable(f"cannot reach PostgreSQL: {cause}. Check that it runs, and STATEFLOWS_DATABASE_URL")


async def _keep_as_it_is(_: object) -> None:
    """Spares the pool's round trip. A connection comes back only after a commit."""
