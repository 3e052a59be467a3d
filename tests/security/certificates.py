"""Authorities, and the certificates that they sign."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

NO_USES = dict.fromkeys(
    ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement", "encipher_only", "decipher_only"),
    False,
)


def _named(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


class Authority:
    def __init__(self, directory, name):
        self._directory, self._name = directory, name
        self._key = ec.generate_private_key(ec.SECP256R1())
        usage = x509.KeyUsage(digital_signature=True, key_cert_sign=True, crl_sign=True, **NO_USES)
        self.file = self._sign(name, self._key, 1, x509.BasicConstraints(True, None), usage)

    def issue(self, name, *, password=None, days=1):
        """The settings of a certificate for 127.0.0.1, and for no host name."""
        key, key_file = ec.generate_private_key(ec.SECP256R1()), self._directory / f"{self._name}-{name}.key"
        lock = serialization.BestAvailableEncryption(password.encode()) if password else serialization.NoEncryption()
        key_file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, lock))
        address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
        files = {"ssl_cert_file": self._sign(name, key, days, address), "ssl_key_file": key_file}
        return files | ({"ssl_key_password": password} if password else {})

    def _sign(self, name, key, days, *extensions):
        now, public = datetime.now(UTC), key.public_key()
        validity = now - timedelta(days=9), now + timedelta(days=days)
        builder = x509.CertificateBuilder(
            _named(self._name), _named(name), public, x509.random_serial_number(), *validity
        )
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(public), signer):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        path = self._directory / f"{self._name}-{name}.pem"
        path.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM))
        return path
