"""How to reach Kafka securely: the part of the settings that every command shares."""

from pydantic_settings import BaseSettings


class KafkaSecurity(BaseSettings):
    """docs/security.md describes each setting."""
