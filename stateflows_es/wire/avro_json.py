"""Turns a sender's Avro into the JSON that it could have sent instead.

fastavro's reader trusts its input: deep nesting ends the process, a negative index picks a branch, and a decimal is
rounded. tests/schemas/test_reader.py shows that, and holds this one to it for sound data.
"""

import math
import struct

import msgspec

from stateflows_es.model.errors import excerpt
from stateflows_es.wire.avro_logical import bytes_text, decimal_text, time_text, uuid_text
from stateflows_es.wire.avro_types import JSON_TEXT, Type

MAX_DEPTH = 100

_FLOATS = {"float": struct.Struct("<f"), "double": struct.Struct("<d")}
_PATH_STEPS = 8
_encode = msgspec.json.encode
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


class BadAvro(Exception):
    """Says what is wrong with the data, and in which field."""


def avro_to_json(body: bytes, writer: Type, model: Type | None, room: int) -> bytes:
    """`model` is the reader's own schema. It says how JSON spells the names and bytes of a schema that is not ours."""
    reader = _Reader(body, room)
    try:
        reader.value(writer, model, 0)
        reader.need_room(0)
        reader.need_end()
    except (ValueError, RecursionError) as error:
        path = ".".join(reader.path[:_PATH_STEPS])
        raise BadAvro(f"at {excerpt(path)}, {error}" if path else str(error)) from None
    return b"{}" if reader.json == b"null" else bytes(reader.json)


class _Bytes:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def long(self, bits: int = 64) -> int:
        data, at, number = self._data, self._at, 0
        for shift in range(0, bits, 7):
            if at == len(data):
                raise ValueError("the data ends too soon")
            byte = data[at]
            at += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80 and not number >> bits:
                self._at = at
                return (number >> 1) ^ -(number & 1)
        raise ValueError(f"a number has more than {bits} bits")

    def take(self, size: int) -> bytes:
        start = self._at
        if not 0 <= size <= len(self._data) - start:
            raise ValueError(f"a value claims {size:,} bytes, and {len(self._data) - start:,} are left")
        self._at += size
        return self._data[start : self._at]

    def sized(self) -> bytes:
        return self.take(self.long())

    def text(self) -> str:
        try:
            return self.sized().decode()
        except UnicodeDecodeError:
            raise ValueError("a string is not UTF-8") from None

    def index(self, count: int, among: str) -> int:
        if not 0 <= (index := self.long()) < count:
            raise ValueError(f"the index {index} is outside its {among}")
        return index

    def need_end(self) -> None:
        if left := len(self._data) - self._at:
            raise ValueError(f"bytes follow its last field ({left:,})")


class _Reader(_Bytes):
    def __init__(self, data: bytes, room: int) -> None:
        super().__init__(data)
        self._room = room
        self.json = bytearray()
        self.path: list[str] = []

    def need_room(self, more: int) -> None:
        if len(self.json) + more > self._room:
            raise ValueError(f"as JSON it is too large: the record leaves room for {max(self._room, 0):,} bytes")

    def value(self, writer: Type, model: Type | None, depth: int) -> None:
        while writer.kind == "union":
            writer = writer.inner[self.index(len(writer.inner), "union")]
        kind = writer.kind
        if kind not in ("record", "array", "map"):
            self.json += _encode(self._scalar(writer, model))
        elif depth == MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        elif writer.name == JSON_TEXT:
            self._json_text()
        elif kind == "record":
            self._record(writer, model and _counterpart(writer, model), depth + 1)
        else:
            like = model and _counterpart(writer, model)
            self._collection(kind == "map", writer.inner[0], like and like.inner[0], depth + 1)

    def _record(self, writer: Type, model: Type | None, depth: int) -> None:
        self.need_room(2)
        self.json += b"{"
        comma = b""
        for field in writer.fields.values():
            self.path.append(field.name)
            own, written = (model and model.fields.get(field.name)) or field, field.type
            if written.kind == "union":
                written = written.inner[self.index(len(written.inner), "union")]
            if written.kind != "null" or written is field.type or not (field.null_is_absent or own.null_is_absent):
                self.json += b"%b%b:" % (comma, _encode(field.json_name or own.json_name or field.name))
                self.value(written, None if own is field else own.type, depth)
                comma = b","
            self.path.pop()
        self.json += b"}"

    def _collection(self, is_map: bool, writer: Type, model: Type | None, depth: int) -> None:
        self.json += b"{" if is_map else b"["
        comma, keys = b"", set()
        while count := self.long():
            size = self.long() if count < 0 else None
            start = self._at
            self.need_room(2 * abs(count))  # an item may take no bytes at all, but its JSON does
            for _ in range(abs(count)):
                self.json += comma
                if is_map:
                    if (key := self.text()) in keys:
                        raise ValueError(f"a map has the key {excerpt(key)} twice")
                    keys.add(key)
                    self.json += _encode(key) + b":"
                self.value(writer, model, depth)
                self.need_room(1)
                comma = b","
            if size not in (None, self._at - start):
                raise ValueError(f"a block claims {size:,} bytes, and has {self._at - start:,}")
        self.json += b"}" if is_map else b"]"

    def _json_text(self) -> None:
        text = self.text().encode()
        try:
            _check_json(text)
        except (msgspec.DecodeError, RecursionError):
            raise ValueError(f"the text of a {JSON_TEXT} is not JSON") from None
        self.json += text

    def _scalar(self, writer: Type, model: Type | None) -> object:
        match writer.kind:
            case "string":
                return self.text()
            case "long" | "int":
                number = self.long(64 if writer.kind == "long" else 32)
                return time_text(writer.logical, number) if writer.logical else number
            case "null":
                return None
            case "boolean":
                if (byte := self.take(1)[0]) > 1:
                    raise ValueError(f"{byte} is no boolean")
                return bool(byte)
            case "enum":
                return writer.symbols[self.index(len(writer.symbols), "enum")]
            case "float" | "double":
                form = _FLOATS[writer.kind]
                if not math.isfinite(real := form.unpack(self.take(form.size))[0]):
                    raise ValueError(f"JSON cannot express {real}")
                return real
        return _text_of(self.take(writer.size) if writer.kind == "fixed" else self.sized(), writer, model)


def _text_of(data: bytes, writer: Type, model: Type | None) -> str:
    if writer.logical == "decimal":
        return decimal_text(data, writer.scale)
    if writer.logical == "big-decimal":
        parts = _Bytes(data)
        text = decimal_text(parts.sized(), parts.long(32))
        parts.need_end()
        return text
    if writer.logical == "uuid":
        return uuid_text(data)
    declared = (branch for branch in (model.branches if model else ()) if branch.kind == "bytes")
    return bytes_text(data, next(declared, writer).spelling)


def _counterpart(writer: Type, model: Type) -> Type | None:
    """Of several records in a union, only a namesake is known to be the same one."""
    alike = [branch for branch in model.branches if branch.kind == writer.kind]
    if len(alike) > 1:
        alike = [branch for branch in alike if branch.short_name == writer.short_name]
    return alike[0] if alike else None
