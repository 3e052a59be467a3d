import re
import subprocess
from pathlib import Path

import pytest

from stateflows_es.local import truststore
from stateflows_es.local.java import installed_java_home, java_home
from stateflows_es.model.errors import StateflowsError
from tests.local.support import write_script


def pretend_java(home: Path, version: str) -> Path:
    settings = f"    java.home = {home}\n    java.specification.version = {version}"
    write_script(home / "bin" / "java", f"echo '{settings}' >&2")
    return home


@pytest.mark.parametrize(("version", "usable"), [("1.8", False), ("11", False), ("17", True), ("25", True)])
def test_an_old_java_counts_as_missing(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, version: str, usable: bool
) -> None:
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(pretend_java(tmp_path, version) / "bin"))
    assert installed_java_home() == (tmp_path if usable else None)


@pytest.mark.parametrize(("version", "chosen"), [("21", "configured"), ("11", "on-path")])
def test_java_home_wins_unless_it_is_old(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, version: str, chosen: str
) -> None:
    monkeypatch.setenv("JAVA_HOME", str(pretend_java(tmp_path / "configured", version)))
    monkeypatch.setenv("PATH", str(pretend_java(tmp_path / "on-path", "17") / "bin"))
    assert installed_java_home() == tmp_path / chosen


@pytest.mark.usefixtures("empty_cache")
def test_with_no_way_to_fetch_java_the_error_says_what_to_install(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setattr("stateflows_es.local.conda.find_spec", lambda name: None)
    with pytest.raises(StateflowsError, match=r"Could not fetch py-rattler.*Install Java 17 or later and Maven"):
        java_home()


def test_the_truststore_adds_ssl_cert_file_to_the_authorities_of_java(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    home = java_home()

    def keytool(arguments: str) -> str:
        command = [str(home / "bin" / "keytool"), *arguments.split(), "-storepass", truststore.PASSWORD]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    def certificates(listing: str) -> set[str]:
        return set(re.findall(r"BEGIN CERTIFICATE(.+?)END CERTIFICATE", listing, re.DOTALL))

    keytool("-genkeypair -keyalg EC -alias proxy -dname CN=proxy -keystore proxy.p12")
    proxy = keytool("-exportcert -rfc -alias proxy -keystore proxy.p12")
    (tmp_path / "proxy.pem").write_text(proxy)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "proxy.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "none"))

    truststore.write_truststore(tmp_path / "store.jks", home)

    trusted = certificates(keytool("-list -rfc -keystore store.jks"))
    assert trusted - certificates(keytool("-list -rfc -cacerts")) == certificates(proxy)
    assert len(trusted) > 1
