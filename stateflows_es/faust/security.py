"""Lets a Faust app reach Kafka with the same security settings as everything else."""

from faust import SSLCredentials
from faust.types import AppT

from stateflows_es.kafka.dialer import Dialer
from stateflows_es.kafka_security import KafkaSecurity


def use_security(app: AppT, security: KafkaSecurity) -> None:
    """An app that has credentials of its own keeps them."""
    if security.security_protocol != "PLAINTEXT" and not (app.conf.broker_credentials or app.conf.ssl_context):
        # Faust hands these to aiokafka as `Dialer.options` would, whatever the real protocol.
        app.conf.broker_credentials = SSLCredentials(Dialer(security))
