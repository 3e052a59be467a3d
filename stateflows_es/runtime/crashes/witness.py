"""Keeps the note up to date while any partition of the process is watched.

A suspect is a context variable, so it follows a handler into its tasks and threads. A profile function sees it change.
Turns therefore go on side by side, only slower, and no other event can be taken for the one that was running.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from stateflows_es.runtime.crashes.memory import Gauge
from stateflows_es.runtime.crashes.note import EXITING, FIRST_THREAD, GROWING, LINES, Note

SUSPECT: ContextVar[str] = ContextVar("suspect", default="")

_EXITS = (os._exit, os.kill, os.killpg, signal.raise_signal, signal.pthread_kill)
_NOBODY = "", 0


class _Witness:
    def __init__(self, directory: Path) -> None:
        self.note = note = Note(directory)
        self._threads: dict[int, tuple[str, int]] = {}
        """For each that runs a suspect, that and its line of the note, which is 0 if there was none left."""
        self._by_native_id: dict[int, str] = {}
        self._free = list(range(FIRST_THREAD, LINES))
        self._gauge = Gauge(self._by_native_id, partial(note.write, GROWING))
        self._earlier = sys.getprofile(), threading.getprofile()

    def close(self) -> None:
        self._gauge.stop()
        self.note.close()
        sys.setprofile(self._earlier[0] if callable(self._earlier[0]) else None)
        threading.setprofile(self._earlier[1])

    def see(self, frame: FrameType, event: str, function: Any) -> None:
        suspect = SUSPECT.get()
        if suspect != self._threads.get(threading.get_ident(), _NOBODY)[0]:
            self._switch(suspect)
        if suspect and event.startswith("c_") and function in _EXITS:
            place = f"{frame.f_code.co_filename[-120:]}:{frame.f_lineno}"
            sign = f"{suspect} {function.__name__}() was called at {place}"
            self.note.write(EXITING, sign if event == "c_call" else "")

    def _switch(self, suspect: str) -> None:
        self._gauge.look()
        thread = threading.get_ident()
        _, line = self._threads.pop(thread, _NOBODY)
        if suspect:
            with suppress(IndexError):
                line = line or self._free.pop()
            self._threads[thread], self._by_native_id[threading.get_native_id()] = (suspect, line), suspect
        else:
            del self._by_native_id[threading.get_native_id()]
        if line:
            self.note.write(line, suspect and f"{suspect} {thread}")
            if not suspect:
                self._free.append(line)


watchers: set[object] = set()
"""While it is empty, nothing is watched."""
_witness: _Witness | None = None


def start(watcher: object, directory: Path) -> None:
    """Call on the loop's thread. Raises `OSError` if no note can be kept there."""
    global _witness
    if _witness is None:
        _witness = _Witness(directory)
        threading.setprofile(_see)
    watchers.add(watcher)
    sys.setprofile(_see)


def stop(watcher: object) -> None:
    global _witness
    watchers.discard(watcher)
    if _witness is not None and not watchers:
        witness, _witness = _witness, None
        witness.close()


def _see(frame: FrameType, event: str, function: Any) -> None:
    if (witness := _witness) is None:
        sys.setprofile(None)  # in a thread that has outlasted the watch
    else:
        witness.see(frame, event, function)


def _forget_in_child() -> None:
    global _witness
    if _witness is not None:
        witness, _witness = _witness, None
        witness.note.leave()


os.register_at_fork(after_in_child=_forget_in_child)
