"""Lets Maven trust the certificate authorities that Python trusts, such as a company proxy's.

Java ignores SSL_CERT_FILE and the system's bundle, and reads only a key store of its own.
"""

import base64
import hashlib
import re
import ssl
import struct
import subprocess
from pathlib import Path

# The store holds only public certificates, but the format needs a password for its checksum.
PASSWORD = "changeit"

_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----(.+?)-----END CERTIFICATE-----", re.DOTALL)
_JKS_MAGIC, _JKS_VERSION, _JKS_TRUSTED_CERTIFICATE = 0xFEEDFEED, 2, 2
_JKS_SALT = b"Mighty Aphrodite"


def write_truststore(path: Path, java_home: Path) -> None:
    """Write a JKS store of Java's own authorities and the machine's."""
    bundle = _java_authorities(java_home) + _machine_authorities()
    path.write_bytes(_jks(sorted({base64.b64decode(body) for body in _PEM.findall(bundle)})))


def _java_authorities(java_home: Path) -> bytes:
    command = [str(java_home / "bin" / "keytool"), "-list", "-rfc", "-cacerts", "-storepass", PASSWORD]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout


def _machine_authorities() -> bytes:
    paths = ssl.get_default_verify_paths()
    files = [Path(paths.cafile)] if paths.cafile else []
    if paths.capath:
        files += Path(paths.capath).glob("*.[0-9]")
    return b"".join(file.read_bytes() for file in files if file.is_file())


def _jks(certificates: list[bytes]) -> bytes:
    # keytool imports one certificate for each start of a JVM, and a bundle has well over a hundred.
    store = struct.pack(">III", _JKS_MAGIC, _JKS_VERSION, len(certificates))
    for number, certificate in enumerate(certificates):
        alias, created_at = _text(f"authority-{number}"), struct.pack(">Q", 0)
        store += struct.pack(">I", _JKS_TRUSTED_CERTIFICATE) + alias + created_at
        store += _text("X.509") + struct.pack(">I", len(certificate)) + certificate
    checksum = hashlib.sha1(PASSWORD.encode("utf-16-be") + _JKS_SALT + store, usedforsecurity=False)
    return store + checksum.digest()


def _text(value: str) -> bytes:
    return struct.pack(">H", len(value)) + value.encode("ascii")
