"""A file's bytes as numbered lines of text, and the error that names one of them."""

import codecs
import gzip
import io
import zlib
from collections.abc import Generator
from typing import BinaryIO

from stateflows_es.model.errors import StateflowsError

MAX_ROW_CHARACTERS = 4 * 1024 * 1024
ROW_TOO_LONG = f"the row has more than {MAX_ROW_CHARACTERS:,} characters. An event is at most 1 MiB."

# Text is decoded in blocks. Marking bad bytes, instead of raising, saves the good lines of their block.
_BAD_BYTES = "\udfff"
codecs.register_error("stateflows-mark", lambda error: (_BAD_BYTES, error.end))


class UnreadableFile(StateflowsError):
    """A file of events cannot be read beyond the line that the message names."""


def unreadable(line: int, problem: object) -> UnreadableFile:
    return UnreadableFile(f"Line {line}: {problem}")


def shown(value: object) -> str:
    """A value for a message: short, and with control characters made visible."""
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:120]}..."


def read_lines(file: BinaryIO, encoding: str) -> Generator[tuple[int, str], None, None]:
    start = file.tell()
    gzipped = file.read(2) == b"\x1f\x8b"
    file.seek(start)
    try:
        text = io.TextIOWrapper(
            gzip.GzipFile(fileobj=file, mode="rb") if gzipped else file, encoding, "stateflows-mark", ""
        )
    except LookupError:
        raise UnreadableFile(f"--encoding {encoding} is unknown. Try utf-16 or cp1252.") from None
    not_text = f"is not {encoding} text. Save it as CSV or JSON Lines in UTF-8, or pass its --encoding."
    number = 1
    try:
        while line := text.readline(MAX_ROW_CHARACTERS + 1):
            if _BAD_BYTES in line:
                raise unreadable(number, f"{shown(line.replace(_BAD_BYTES, '?').strip())} {not_text}")
            if len(line) > MAX_ROW_CHARACTERS:
                raise unreadable(number, ROW_TOO_LONG)
            # Each of several files that were joined may begin with a byte order mark.
            yield number, line.removeprefix("\ufeff") or "\n"
            number += 1
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise unreadable(number, f"the gzip file is cut short or damaged ({error}). Copy it again.") from None
    except UnicodeError:
        raise unreadable(number, f"the file {not_text}") from None
    finally:
        if not file.closed:
            text.detach()  # Otherwise the wrapper closes the caller's file.
