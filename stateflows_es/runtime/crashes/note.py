"""What a watched process leaves on its disk, and what the next one makes of that.

The note is a mapped file, so it outlasts any end of the process. It says which suspect each thread is running, and
holds any sign that the process ended by its own doing. With no such sign it blames nobody.
"""

import ctypes
import faulthandler
import fcntl
import mmap
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PREFIX = "stateflows-witness-"
_LINE_BYTES = 256
# One line for each kind of sign, and the rest for threads.
EXITING, GROWING, FIRST_THREAD, LINES = 0, 1, 2, 2048
_KEPT_SECONDS = 86_400

_NATIVE_EXIT = b"native exit\n"
_FAULT = re.compile(
    r"Fatal Python error: ([^\n]+).*?^Current thread 0x([0-9a-f]+)[^\n]*\n(?:  (File [^\n]+))?", re.S | re.M
)


class Finding(NamedTuple):
    suspect: str
    cause: str
    path: Path


class Note:
    def __init__(self, directory: Path) -> None:
        self._file, name = tempfile.mkstemp(prefix=f".{_PREFIX}", dir=directory)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX)  # Until the process ends.
            os.write(self._file, bytes(LINES * _LINE_BYTES))
            self._lines = mmap.mmap(self._file, LINES * _LINE_BYTES)
        except OSError:
            Path(name).unlink()
            os.close(self._file)
            raise
        # Only now may others find it, who would otherwise take it for a dead process's.
        self._path = Path(name).rename(directory / Path(name).name.removeprefix("."))
        fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_APPEND)
        self._had_faulthandler = faulthandler.is_enabled()
        faulthandler.enable(self._file)
        # C's exit() flushes its buffers, and a kill does not.
        self._libc = ctypes.CDLL(None)
        self._libc.fopen.restype = ctypes.c_void_p
        if stream := ctypes.c_void_p(self._libc.fopen(os.fsencode(self._path), b"ae")):
            self._libc.fputs(_NATIVE_EXIT, stream)
        self._stream = stream

    def write(self, line: int, text: str) -> None:
        start = line * _LINE_BYTES
        self._lines[start : start + _LINE_BYTES] = text.encode()[:_LINE_BYTES].ljust(_LINE_BYTES, b"\0")

    def close(self) -> None:
        """The mapping stays for any thread that is still about to write."""
        with suppress(OSError):
            self._path.unlink()
        faulthandler.disable()
        if self._had_faulthandler:
            faulthandler.enable(2)
        if self._stream:
            self._libc.fclose(self._stream)
        os.close(self._file)

    def leave(self) -> None:
        """For a forked child: its end is not the worker's, and it must not keep the note locked."""
        faulthandler.disable()
        self._lines.close()
        os.close(self._file)


def findings_in(directory: Path, now: float) -> Iterator[Finding]:
    """Of this user's processes that have ended. A note that blames nobody is removed."""
    for path in directory.glob(_PREFIX + "*"):
        with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            facts = os.fstat(file.fileno())
            if facts.st_uid != os.getuid():
                continue
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if now - facts.st_mtime < _KEPT_SECONDS and (blame := _blame(file.read())):
                yield Finding(*blame, path)
            else:
                path.unlink()


def _blame(note: bytes) -> tuple[str, str] | None:
    texts = (note[start : start + _LINE_BYTES] for start in range(0, LINES * _LINE_BYTES, _LINE_BYTES))
    lines = [text.rstrip(b"\0").decode(errors="replace").partition(" ")[::2] for text in texts]
    threads = {thread: suspect for suspect, thread in lines[FIRST_THREAD:] if suspect}
    last_words = note[LINES * _LINE_BYTES :]
    if last_words.startswith(b"Fatal"):
        fault = _FAULT.search(last_words.decode(errors="replace"))
        suspect = fault and threads.get(str(int(fault[2], 16)))
        return (suspect, f"{fault[1]}, at {fault[3] or 'an unknown place'}") if fault and suspect else None
    if lines[EXITING][0]:
        return lines[EXITING]
    if last_words.startswith(_NATIVE_EXIT):
        suspects = set(threads.values())
        return (suspects.pop(), "native code called exit()") if len(suspects) == 1 else None
    return lines[GROWING] if lines[GROWING][0] else None
