"""How to reach Kafka securely: the part of the settings that every command shares."""

import os
import re
import ssl
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Literal, NoReturn, Self
from urllib.parse import urlsplit

from pydantic import SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings

_TLS = ("ssl_ca_file", "ssl_cert_file", "ssl_key_file", "ssl_key_password")
_LOGIN = ("sasl_username", "sasl_password")
_OAUTH_CLIENT = ("oauth_token_url", "oauth_client_id", "oauth_client_secret")
_OAUTH = (*_OAUTH_CLIENT, "oauth_scope", "oauth_token_file")


def variable_of(setting: str) -> str:
    return f"STATEFLOWS_{setting.upper()}"


class BadSetting(ValueError):
    """Also raised long after the start, for a file that has changed."""

    def __init__(self, setting: str, reason: str) -> None:
        super().__init__(f"{variable_of(setting)}: {reason}")
        self.setting = setting
        self.reason = reason


class KafkaSecurity(BaseSettings):
    """docs/security.md describes each setting."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    ssl_ca_file: Path | None = None
    ssl_cert_file: Path | None = None
    ssl_key_file: Path | None = None
    ssl_key_password: SecretStr | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    oauth_token_url: str | None = None
    oauth_client_id: str | None = None
    oauth_client_secret: SecretStr | None = None
    oauth_scope: str | None = None
    oauth_token_file: Path | None = None

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")

    def tls_context(self) -> ssl.SSLContext:
        """From the files as they are now."""
        contents = tuple(self._read(setting) for setting in _TLS[:3])
        return _load_tls(self.ssl_ca_file, self.ssl_cert_file, self.ssl_key_file, self.ssl_key_password, contents)

    def token_in_file(self) -> str:
        token = self._read("oauth_token_file").decode(errors="replace").strip()
        if not is_token(token):
            raise BadSetting("oauth_token_file", f"{self.oauth_token_file} must hold one token, and nothing else")
        return token

    def _read(self, setting: str) -> bytes:
        path: Path | None = getattr(self, setting)
        try:
            return path.read_bytes() if path else b""
        except OSError as error:
            # A key or a token that is given in place of its file's name must not be shown.
            name = "the file" if re.search(r"\n|^eyJ|-----", str(path)) else path
            raise BadSetting(setting, f"cannot read {name}: {error.strerror}") from None

    @field_validator("security_protocol", "sasl_mechanism", mode="before")
    @classmethod
    def _in_upper_case(cls, given: object) -> object:
        return given.strip().upper() if isinstance(given, str) else given

    @field_validator("oauth_token_url")
    @classmethod
    def _check_token_url(cls, url: str | None) -> str | None:
        """Messages name the endpoint by this URL, so it may hold no secret, and a bad one is not quoted."""
        if url is None:
            return None
        try:
            parts = urlsplit(url := url.strip())
            is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_sound = False
        if not (is_sound and re.fullmatch(r"[!-~]+", url)) or "@" in parts.netloc:
            raise ValueError("it must be one https:// or http:// address, with no user or password in it")
        return url

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        try:
            for mistake in self._mistakes():
                raise mistake
            if self.uses_tls:
                self.tls_context()
            if self.oauth_token_file:
                self.token_in_file()
        except BadSetting as bad:
            # Only so does the error name its field, and leave out the values of all the others.
            raise ValidationError.from_exception_data(
                type(self).__name__,
                [{"type": "value_error", "loc": (bad.setting,), "input": None, "ctx": {"error": bad.reason}}],
            ) from None
        return self

    def _mistakes(self) -> Iterator[BadSetting]:
        protocol = f"STATEFLOWS_SECURITY_PROTOCOL={self.security_protocol}"
        mechanism = f"STATEFLOWS_SASL_MECHANISM={self.sasl_mechanism}"
        if not self.uses_tls:
            yield from self._unused(_TLS, f"{protocol}, which has no TLS")
        elif self.ssl_cert_file:
            yield from self._missing(("ssl_key_file",), "STATEFLOWS_SSL_CERT_FILE")
        elif self.ssl_key_file or self.ssl_key_password:
            yield from self._missing(("ssl_cert_file",), "a key or its password")

        if not self.uses_sasl:
            yield from self._unused((*_LOGIN, "sasl_mechanism", *_OAUTH), f"{protocol}, which has no SASL")
        elif self.sasl_mechanism is None:
            yield from self._missing(("sasl_mechanism",), protocol)
        elif self.sasl_mechanism != "OAUTHBEARER":
            yield from self._unused(_OAUTH, mechanism)
            yield from self._missing(_LOGIN, mechanism)
        else:
            yield from self._unused(_LOGIN, mechanism)
            if self.oauth_token_file:
                yield from self._unused(_OAUTH[:-1], "STATEFLOWS_OAUTH_TOKEN_FILE")
            else:
                yield from self._missing(_OAUTH_CLIENT, f"{mechanism}, unless STATEFLOWS_OAUTH_TOKEN_FILE is set")

    def _unused(self, settings: tuple[str, ...], beside: str) -> Iterator[BadSetting]:
        return (BadSetting(name, f"it cannot be used with {beside}") for name in settings if getattr(self, name))

    def _missing(self, settings: tuple[str, ...], beside: str) -> Iterator[BadSetting]:
        return (BadSetting(name, f"it is needed with {beside}") for name in settings if not getattr(self, name))


def is_token(text: str) -> bool:
    return re.fullmatch(r"[!-~]+", text) is not None


def security_variables() -> dict[str, str]:
    """Those that this process has. The local broker needs none, and works with none."""
    ours = {variable_of(setting) for setting in KafkaSecurity.model_fields}
    return {name: value for name, value in os.environ.items() if name.upper() in ours}


def drop_security_variables() -> dict[str, str]:
    """For this process and its children. Gives what they were."""
    return {name: os.environ.pop(name) for name in security_variables()}


@lru_cache(maxsize=8)
def _load_tls(
    authorities: Path | None, certificate: Path | None, key: Path | None, password: SecretStr | None, _contents: object
) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=authorities)
    except OSError:
        raise BadSetting("ssl_ca_file", f"{authorities} holds no certificate in PEM form") from None
    if certificate and key:
        _load_identity(context, certificate, key, password)
    return context


def _load_identity(context: ssl.SSLContext, certificate: Path, key: Path, password: SecretStr | None) -> None:
    is_encrypted = False

    def unlock() -> str:
        """Without this, OpenSSL would ask on the terminal."""
        nonlocal is_encrypted
        is_encrypted = True
        return password.get_secret_value() if password else ""

    try:
        context.load_cert_chain(certificate, key, unlock)
    except (OSError, ValueError) as error:
        if getattr(error, "reason", None) in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise BadSetting("ssl_key_file", f"{key} is not the key of {certificate}") from None
        if is_encrypted:
            reason = f"it does not open {key}" if password else f"it is needed, since {key} is encrypted"
            raise BadSetting("ssl_key_password", reason) from None
        _blame_a_file(certificate, key)


def _blame_a_file(certificate: Path, key: Path) -> NoReturn:
    """OpenSSL does not say which of the two it could not read."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(certificate)
    except OSError:
        raise BadSetting("ssl_cert_file", f"{certificate} holds no certificate in PEM form") from None
    raise BadSetting("ssl_key_file", f"{key} holds no usable private key in PEM form") from None
