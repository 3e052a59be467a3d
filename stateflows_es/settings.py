"""Settings, from arguments or `STATEFLOWS_*` variables."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import NoDecode, SettingsConfigDict

from stateflows_es.kafka_security import KafkaSecurity
from stateflows_es.model.errors import UsageError
from stateflows_es.model.topics import PREFIX_RULE, is_prefix

_TEN_YEARS = 10 * 365 * 86400


def _default_state_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stateflows" / "state"


class Settings(KafkaSecurity):
    """Durations are in seconds. docs/reference.md describes each setting."""

    model_config = SettingsConfigDict(env_prefix="STATEFLOWS_", env_ignore_empty=True, frozen=True)

    bootstrap_servers: str = "127.0.0.1:9092"
    prefix: str | None = None
    prefixes: Annotated[dict[str, str], NoDecode] = Field(default_factory=dict)
    state_dir: Path = Field(default_factory=_default_state_dir)
    database_url: SecretStr | None = None
    send_timeout: float = Field(30, gt=0, le=_TEN_YEARS)
    call_timeout: float = Field(30, gt=0, le=_TEN_YEARS)
    join_timeout: float = Field(30, gt=0, le=_TEN_YEARS)
    turn_timeout: float = Field(60, gt=0, le=_TEN_YEARS)
    watchdog_timeout: float = Field(1, ge=0.01, le=86400)
    session_timeout: float = Field(10, ge=1, le=1800)
    transaction_timeout: float = Field(10, ge=1, le=900)
    shutdown_timeout: float = Field(10, ge=0, le=_TEN_YEARS)
    receipt_period: float = Field(86400, gt=0, le=_TEN_YEARS)
    snapshot_turns: int = Field(20_000, gt=0)
    snapshot_period: float = Field(30, gt=0, le=_TEN_YEARS)
    mailbox_events: int = Field(1000, gt=0)
    mailbox_wait: float = Field(60, gt=0, le=_TEN_YEARS)
    memory_cache_mb: float = Field(64, gt=0, le=1 << 20)
    instance_id: str | None = Field(None, pattern=r"^[A-Za-z0-9._-]{1,240}$")
    processes: int = Field(1, ge=1, le=256)
    metrics_port: int | None = Field(None, ge=0, le=65_535)
    metrics_host: str = "127.0.0.1"
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    schema_dir: Path | None = None
    schema_registry_url: str | None = None
    schema_registry_user: str | None = None
    schema_registry_password: SecretStr | None = None
    schema_registry_timeout: float = Field(10, gt=0, le=3600)

    @field_validator("bootstrap_servers")
    @classmethod
    def _check_servers(cls, servers: str) -> str:
        addresses = [address.strip() for address in servers.split(",")]
        for address in addresses:
            host, _, port = address.rpartition(":")
            if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
                raise ValueError(f"{address!r} is not host:port")
        return ",".join(addresses)

    @field_validator("log_format", "log_level", mode="before")
    @classmethod
    def _in_lower_case(cls, given: object) -> object:
        return given.lower() if isinstance(given, str) else given

    @field_validator("prefix")
    @classmethod
    def _check_prefix(cls, prefix: str | None) -> str | None:
        if prefix is not None and not is_prefix(prefix):
            raise ValueError(f"it must be {PREFIX_RULE}")
        return prefix

    @field_validator("prefixes", mode="before")
    @classmethod
    def _read_prefixes(cls, given: object) -> object:
        if isinstance(given, str):
            pairs = (pair.partition("=") for pair in given.split(",") if pair.strip())
            given = {app.strip(): prefix.strip() for app, _, prefix in pairs}
        if not (isinstance(given, dict) and all(map(is_prefix, (*given, *given.values())))):
            raise ValueError(f"it must be APP=PREFIX,APP=PREFIX, each name {PREFIX_RULE}")
        return given

    @field_validator("database_url")
    @classmethod
    def _check_database(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not url.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError("it must look like postgresql://user:password@host:5432/database")
        return url

    @field_validator("schema_registry_url")
    @classmethod
    def _check_registry(cls, url: str | None) -> str | None:
        """Messages name the registry by this URL, so it may hold no secret, and a bad one is not quoted."""
        if url is None:
            return None
        if "@" in url:
            raise ValueError("give credentials as STATEFLOWS_SCHEMA_REGISTRY_USER and _PASSWORD, not in the URL")
        try:
            parts = urlsplit(url := url.strip())
            is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_sound = False
        if not (is_sound and re.fullmatch(r"[!-~]+", url)) or re.search(r"[?#,]", url):
            raise ValueError("it must be one http:// or https:// address, with no query")
        return url.rstrip("/")

    @classmethod
    def read(cls, **given: Any) -> Self:
        """Arguments that are None are left to the environment."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name, reason = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            raise UsageError(f"bad setting {name} (STATEFLOWS_{name.upper()}): {reason}") from None
