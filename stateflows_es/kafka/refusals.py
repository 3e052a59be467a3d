"""Says why a broker would not have a connection or a request, and which setting or ACL would mend it."""

import ssl
from asyncio import IncompleteReadError

from aiokafka import errors

from stateflows_es.kafka_security import KafkaSecurity

_EXPIRED, _NOT_YET_VALID, _OTHER_HOST, _OTHER_ADDRESS = 10, 9, 62, 64  # OpenSSL's results of a verification
_TLS_ALERT = 0x1503
_CERTIFICATE = "STATEFLOWS_SSL_CERT_FILE and STATEFLOWS_SSL_KEY_FILE"
# A proxy hangs up for a broker that is down. Nobody should turn TLS off for that.
_EITHER = "Either the broker is down, or it"

UNAUTHORIZED = {
    errors.TopicAuthorizationFailedError: "this on the topic",
    errors.GroupAuthorizationFailedError: "Read (for a worker) or Describe on the workers' group",
    errors.TransactionalIdAuthorizationFailed: "Write on the transactional id",
    errors.ClusterAuthorizationFailedError: "this on the cluster",
}
"""Each with what was missing, for an error that does not say so itself."""


class ConnectFailure(errors.KafkaConnectionError):  # type: ignore[misc]
    """A broker is there, and the connection failed. A broker that is going down can look the same."""

    def __str__(self) -> str:
        return str(self.args[0])


class Refusal(ConnectFailure):
    """Trying again will not help until someone acts."""


def describe_denial(needed: str) -> str:
    return f"the ACLs do not allow {needed}. `stateflows topics acls` prints what each role needs"


def suspect_sasl(address: str, security: KafkaSecurity) -> ConnectFailure:
    wanted = "SASL_SSL" if security.uses_tls else "SASL_PLAINTEXT"
    return _suspect(f"{address} hung up at the first request", "wants SASL", _protocol(security, wanted))


def diagnose(error: BaseException, address: str, security: KafkaSecurity) -> ConnectFailure | None:
    """For what ended a connection before it was ready. None if it tells only that no broker is there."""
    cause = error.__cause__ if isinstance(error, errors.KafkaConnectionError) else error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Refusal(f"the certificate of {address} {_fault_of_certificate(cause, security)}")
    if isinstance(cause, IncompleteReadError) and (cause.expected or 0) >> 16 == _TLS_ALERT:
        return Refusal(f"{address} speaks TLS. {_protocol(security, 'SASL_SSL' if security.uses_sasl else 'SSL')}")
    if isinstance(cause, errors.IllegalSaslStateError):
        wanted = security.security_protocol.removeprefix("SASL_")
        return Refusal(f"{address} does not use SASL. {_protocol(security, wanted)}")
    if isinstance(cause, errors.SaslAuthenticationFailed):
        return Refusal(f"{address} refused {_credentials(security)}: {' '.join(map(str, cause.args))}")
    return _diagnose_tls(cause, error is not cause, address, security) if security.uses_tls else None


def _diagnose_tls(
    cause: BaseException | None, is_after_handshake: bool, address: str, security: KafkaSecurity
) -> ConnectFailure | None:
    reason = (getattr(cause, "reason", None) or "").lower().replace("_", " ")
    if "alert" in reason and ("certificate" in reason or "unknown ca" in reason):
        return Refusal(f"{address} {_fault_of_identity(security)} ({reason})")
    if is_after_handshake:
        # In TLS 1.3 a broker judges the client's certificate only now, and its alert can be lost as it hangs up.
        return ConnectFailure(f"{address} hung up after the TLS handshake. {_EITHER} {_fault_of_identity(security)}")
    if isinstance(cause, ConnectionResetError | ssl.SSLEOFError) or reason == "wrong version number":
        wanted = security.security_protocol.replace("SSL", "PLAINTEXT")
        return _suspect(f"{address} hung up in the TLS handshake", "has no TLS", _protocol(security, wanted))
    return Refusal(f"the TLS handshake with {address} failed: {reason}") if reason else None


def _suspect(symptom: str, cause: str, advice: str) -> ConnectFailure:
    return ConnectFailure(f"{symptom}. {_EITHER} {cause}. In that case, {advice}")


def _protocol(security: KafkaSecurity, wanted: str) -> str:
    return f"STATEFLOWS_SECURITY_PROTOCOL is {security.security_protocol}: set it to {wanted}, or use another port"


def _fault_of_certificate(error: ssl.SSLCertVerificationError, security: KafkaSecurity) -> str:
    if error.verify_code in (_OTHER_HOST, _OTHER_ADDRESS):
        return (
            "is for another host name. STATEFLOWS_BOOTSTRAP_SERVERS and the broker's advertised.listeners must give "
            "a name that it has"
        )
    if error.verify_code in (_EXPIRED, _NOT_YET_VALID):
        return f"is out of date ({error.verify_message}). Renew it, or correct this machine's clock"
    return (
        f"is not trusted by {security.ssl_ca_file or 'the system'} ({error.verify_message}). Set "
        "STATEFLOWS_SSL_CA_FILE to the certificate of the authority that signed it"
    )


def _fault_of_identity(security: KafkaSecurity) -> str:
    if security.ssl_cert_file:
        return f"does not accept the client certificate {security.ssl_cert_file}: check {_CERTIFICATE}"
    return f"wants a client certificate: set {_CERTIFICATE}"


def _credentials(security: KafkaSecurity) -> str:
    if security.oauth_token_file:
        return f"the token in {security.oauth_token_file} (STATEFLOWS_OAUTH_TOKEN_FILE)"
    if security.oauth_token_url:
        return f"the token from {security.oauth_token_url} (STATEFLOWS_OAUTH_TOKEN_URL and _SCOPE)"
    return (
        f"the user {security.sasl_username!r} or its password for {security.sasl_mechanism} "
        "(STATEFLOWS_SASL_USERNAME and _PASSWORD)"
    )
