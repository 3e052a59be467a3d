"""The files of an export, and the directory that holds them."""

import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from stateflows_es.app import App
from stateflows_es.contracts.asyncapi import asyncapi_of
from stateflows_es.contracts.messages import Message, Role
from stateflows_es.contracts.writers import derived, read_schema_file
from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.versions.compatibility import Description, Version, describe_app
from stateflows_es.wire.avro_types import EventSchema

INDEX, DEFINITIONS = "index.json", "definitions.json"
_FORMAT = 1


class File(NamedTuple):
    path: str
    format: str
    name: str | None
    document: Any

    @property
    def text(self) -> bytes:
        return json.dumps(self.document, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


class Entry(msgspec.Struct, omit_defaults=True):
    role: Role
    name: str
    behaviors: list[Version] = []
    json_schema: str | None = None
    avro: str | None = None
    fingerprint: str | None = None


class Index(msgspec.Struct):
    format: int
    app: str
    messages: list[Entry]
    files: list[str]


class _Stamp(msgspec.Struct):
    format: int


def files_of(app: App, prefix: str, messages: Sequence[Message], formats: Collection[str]) -> list[File]:
    """The index comes last."""
    files, entries = [], []
    for message in messages:
        entry, stem = Entry(message.role, message.name, message.behaviors), f"{message.role}s/{message.stem}"
        if "json-schema" in formats:
            entry.json_schema = f"{stem}.json"
            files.append(File(entry.json_schema, "json-schema", message.name, message.json_schema))
        if "avro" in formats and message.avro is not None:
            entry.avro, entry.fingerprint = f"{stem}.avsc", derived(message.name, message.model).fingerprint
            files.append(File(entry.avro, "avro", message.name, message.avro))
        entries.append(entry)
    if "asyncapi" in formats:
        files.append(File("asyncapi.json", "asyncapi", None, asyncapi_of(app, prefix, messages)))
    definitions = [description for _, description in sorted(describe_app(app).items())]
    files.append(File(DEFINITIONS, "index", None, msgspec.to_builtins(definitions)))
    index = Index(_FORMAT, app.name, entries, [file.path for file in files])
    return [*files, File(INDEX, "index", None, msgspec.to_builtins(index))]


class Directory:
    def __init__(self, path: Path, app_name: str) -> None:
        self._path = path
        self._app_name = app_name

    def index(self) -> Index:
        if not (self._path / INDEX).is_file():
            raise UsageError(f"{self._path} holds no export; make one with `stateflows schemas export --to`")
        if (found := self.read(INDEX, _Stamp).format) > _FORMAT:
            raise StateflowsError(f"{self._path} is in format {found}, newer than {_FORMAT}: upgrade stateflows-es")
        index: Index = self.read(INDEX, Index)
        if index.app != self._app_name:
            raise UsageError(f"{self._path} is an export of the app {index.app!r}, not of {self._app_name!r}")
        return index

    def definitions(self) -> dict[Version, Description]:
        return {(each.class_key, each.version): each for each in self.read(DEFINITIONS, list[Description])}

    def avro(self, name: str) -> EventSchema:
        return read_schema_file(self._file(name))

    def read(self, name: str, kind: Any) -> Any:
        try:
            return msgspec.json.decode(self._file(name).read_bytes().removeprefix(b"\xef\xbb\xbf"), type=kind)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{self._path / name} is not as an export writes it: {error}") from None

    def write(self, files: Sequence[File]) -> list[str]:
        """Replaces an earlier export, and touches nothing else. Gives the Avro schemas that it has set aside."""
        if self._path.exists() and not self._path.is_dir():
            raise UsageError(f"{self._path} is not a directory")
        ours = {INDEX, *self.index().files} if (self._path / INDEX).exists() else set()
        paths = {name: self._inside(name) for name in (*ours, *(file.path for file in files))}
        for file in files:
            path = paths[file.path]
            if file.path not in ours and path.exists() and path.read_bytes() != file.text:
                raise UsageError(f"{self._path / file.path} is in the way, and no export wrote it; move it")
        kept = list(self._keep_replaced(sorted(name for name in ours if paths[name].is_file()), files))
        for name in ours - {file.path for file in files}:
            paths[name].unlink(missing_ok=True)
        for file in files:
            paths[file.path].parent.mkdir(parents=True, exist_ok=True)
            paths[file.path].write_bytes(file.text)
        return kept

    def _keep_replaced(self, names: Sequence[str], files: Sequence[File]) -> Iterator[str]:
        """Senders may still write with them."""
        current = [_identity(EventSchema(file.document)) for file in files if file.format == "avro"]
        for name in names:
            if name.endswith(".avsc") and _identity(old := self.avro(name)) not in current:
                copy = self._inside(kept := f"earlier/{Path(name).stem}.{old.fingerprint}.avsc")
                copy.parent.mkdir(exist_ok=True)
                copy.write_bytes(self._file(name).read_bytes())
                yield kept

    def _file(self, name: str) -> Path:
        if not (path := self._inside(name)).is_file():
            raise UsageError(f"{path} is missing from the export")
        return path

    def _inside(self, name: str) -> Path:
        if "\0" in name or Path(name).is_absolute() or ".." in Path(name).parts:
            raise UsageError(f"{self._path / INDEX} names {name!r}, which is outside the export")
        return self._path / name


def _identity(schema: EventSchema) -> object:
    return schema.event, schema.fingerprint, schema.meaning
