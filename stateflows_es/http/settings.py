"""The settings that only a gateway has."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import SecretStr, field_validator
from pydantic_settings import NoDecode

from stateflows_es.http.jwt import Jwt
from stateflows_es.settings import Settings


class GatewaySettings(Settings):
    gateway_public: bool = False
    gateway_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    gateway_origins: Annotated[tuple[str, ...], NoDecode] = ()
    jwt_key: SecretStr | None = None
    jwt_jwks_url: str | None = None
    jwt_audience: str | None = None
    jwt_issuer: str | None = None
    jwt_roles_claim: str = "roles"
    jwt_tenant_claim: str | None = None

    @field_validator("gateway_hosts", "gateway_origins", mode="before")
    @classmethod
    def _read_list(cls, given: str | list[str]) -> list[str]:
        names = given.split(",") if isinstance(given, str) else given
        return [name.strip().lower().removesuffix("/") for name in names if name.strip()]

    @field_validator("gateway_origins")
    @classmethod
    def _check_origins(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        for origin in origins:
            if not (parts := urlsplit(origin)).netloc or origin != f"{parts.scheme}://{parts.netloc}":
                raise ValueError(f"{origin!r} is not an origin, such as https://shop.example")
        return origins

    def jwt(self) -> Jwt | None:
        if not (self.jwt_key or self.jwt_jwks_url or self.jwt_audience or self.jwt_issuer or self.jwt_tenant_claim):
            return None
        return Jwt(
            key=self.jwt_key.get_secret_value() if self.jwt_key else None,
            jwks_url=self.jwt_jwks_url,
            audience=self.jwt_audience,
            issuer=self.jwt_issuer,
            roles_claim=self.jwt_roles_claim,
            tenant_claim=self.jwt_tenant_claim,
        )
