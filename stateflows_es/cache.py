"""The local cache of a partition's stored records, in RocksDB. Losing it costs only time."""

import errno
import fcntl
import os
import shutil
import struct
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NoReturn

import rocksdict
from rocksdict import Options, Rdict, WriteBatch

from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime.ports import CacheError, Mark

# These sort after every name, since UTF-8 has no such byte.
_MARK_KEY, _MEMO_KEY = b"\xff", b"\xffmemo"
_MARK = struct.Struct(">qq")
_WORKER_BLOCK_BYTES = 32 << 20
# A tool passes through its records once, and seldom comes back to a block.
_TOOL_BLOCK_BYTES = 4 << 20


class RocksCache:
    """rocksdict raises plain `Exception`s. Each one throws the cache away."""

    def __init__(self, directory: Path, block_bytes: int = _WORKER_BLOCK_BYTES) -> None:
        self._directory, self._block_bytes = directory, block_bytes
        self._cause = ""
        self._open()

    def _open(self) -> None:
        try:
            self._db = Rdict(str(self._directory / "db"), _options(self._block_bytes))
        except Exception as error:
            self._give_up(error)

    def mark(self) -> Mark | None:
        value = self._get(_MARK_KEY)
        return None if value is None else Mark(*_MARK.unpack(value))

    def get(self, name: str) -> bytes | None:
        return self._get(name.encode())

    def _get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._db.get(key)
        except Exception as error:
            self._give_up(error)
        return value

    def write(self, records: Mapping[str, bytes | None], mark: Mark | None) -> None:
        batch = WriteBatch(raw_mode=True)
        for name, value in records.items():
            if value is None:
                batch.delete(name.encode())
            else:
                batch.put(name.encode(), value)
        if mark is None:
            batch.delete(_MARK_KEY)
        else:
            batch.put(_MARK_KEY, _MARK.pack(*mark))
        try:
            self._db.write(batch)
        except Exception as error:
            self._give_up(error)

    def scan(self, prefix: str, start: str = "") -> Iterator[tuple[str, bytes]]:
        wanted = prefix.encode()
        try:
            cursor = self._db.iter()
            cursor.seek(max(wanted, start.encode()))
            while cursor.valid() and (key := cursor.key()).startswith(wanted) and key < _MARK_KEY:
                yield key.decode(), cursor.value()
                cursor.next()
            cursor.status()
        except Exception as error:
            self._give_up(error)

    def memo(self) -> bytes | None:
        return self._get(_MEMO_KEY)

    def set_memo(self, memo: bytes) -> None:
        try:
            self._db.put(_MEMO_KEY, memo)
        except Exception as error:
            self._give_up(error)

    def clear(self) -> None:
        self.close()
        shutil.rmtree(self._directory / "db", ignore_errors=True)
        self._open()

    def close(self) -> None:
        with suppress(Exception):
            self._db.close()

    def _give_up(self, error: Exception) -> NoReturn:
        self.close()
        shutil.rmtree(self._directory, ignore_errors=True)
        self._cause = cause = self._cause or str(error)  # Any later one says only that it is closed.
        raise CacheError(f"the cache in {self._directory} failed, and will be rebuilt from Kafka: {cause}") from None


@contextmanager
def open_cache(state_dir: Path, layout: Layout, partition: int) -> Iterator[RocksCache]:
    """Workers may share `state_dir`: each takes the newest copy of the partition that no other holds."""
    # The journal's id keeps a cache from being used with topics that were created again.
    parent = state_dir / f"{layout.prefix}-{layout.topics[Topic.JOURNAL].id}"
    try:
        with ExitStack() as locks, closing(RocksCache(_claim(parent, partition, locks))) as rocks:
            yield rocks
    except CacheError as error:
        if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
            _delete_idle_copies(parent)
        raise


@contextmanager
def open_temporary_cache() -> Iterator[RocksCache]:
    with (
        tempfile.TemporaryDirectory(prefix="stateflows-") as directory,
        closing(RocksCache(Path(directory), _TOOL_BLOCK_BYTES)) as rocks,
    ):
        yield rocks


def require_writable(state_dir: Path) -> None:
    try:
        state_dir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=state_dir).close()
    except OSError as error:
        raise StateflowsError(
            f"cannot write to the state directory {state_dir} ({error.strerror}); set STATEFLOWS_STATE_DIR to another"
        ) from None


def _claim(parent: Path, partition: int, locks: ExitStack) -> Path:
    try:
        parent.mkdir(parents=True, exist_ok=True)
        copies = sorted(parent.glob(f"{partition}-*"), key=lambda copy: copy.stat().st_mtime)
        while True:
            directory = copies.pop() if copies else Path(tempfile.mkdtemp(prefix=f"{partition}-", dir=parent))
            with suppress(BlockingIOError):
                _lock(directory, locks)
                os.utime(directory)
                return directory
    except OSError as error:
        raise CacheError(f"cannot keep a cache in {parent}: {error}") from None


def _delete_idle_copies(parent: Path) -> None:
    """Those of partitions that have moved away would otherwise keep the disk full for ever."""
    for directory in parent.glob("[0-9]*-*"):
        with suppress(OSError), ExitStack() as locks:
            _lock(directory, locks)
            shutil.rmtree(directory)


def _lock(directory: Path, locks: ExitStack) -> None:
    """Raises `BlockingIOError` if another has it."""
    locks.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _options(block_bytes: int) -> Options:
    table = rocksdict.BlockBasedOptions()
    table.set_block_cache(_shared_block_cache(block_bytes))
    # Most lookups that miss are for a new instance or a new id.
    table.set_bloom_filter(10, False)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_write_buffer_size(4 << 20)
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    # Large values, such as parked batches, are seldom read twice. Blobs stay out of the block cache.
    options.set_enable_blob_files(True)
    options.set_min_blob_size(2048)
    options.set_blob_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_enable_blob_gc(True)
    options.set_keep_log_file_num(1)
    return options


@cache
def _shared_block_cache(size: int) -> rocksdict.Cache:
    return rocksdict.Cache(size)
