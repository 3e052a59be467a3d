"""Fetches the Kafka project's own jars with Maven."""

import os
import shutil
import subprocess
from pathlib import Path

from stateflows_es.local import truststore
from stateflows_es.local.cache import Download, fetch_once
from stateflows_es.local.conda import fetch_from_conda_forge

KAFKA_VERSION = "4.3.0"

_POM = Path(__file__).with_name("pom.xml")
_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def kafka_classpath(java_home: Path) -> str:
    directory = fetch_once(
        f"kafka-{KAFKA_VERSION}", f"Kafka {KAFKA_VERSION}", lambda download: _copy_jars(download, java_home)
    )
    return str(directory / "libs" / "*")


def _copy_jars(download: Download, java_home: Path) -> None:
    maven = _installed_maven(java_home) or _fetched_maven()
    shutil.copy(_POM, download.directory)
    truststore.write_truststore(download.directory / "authorities.jks", java_home)
    java_options = [
        "-XX:TieredStopAtLevel=1",
        # Relative, because the mvn script splits its options at spaces.
        "-Djavax.net.ssl.trustStore=authorities.jks",
        f"-Djavax.net.ssl.trustStorePassword={truststore.PASSWORD}",
        # Last, so that a trust store of the user's choosing wins.
        os.environ.get("MAVEN_OPTS", ""),
    ]
    repository = download.directory / "repository"
    download.run(
        [
            maven,
            "--batch-mode",
            "--strict-checksums",
            f"-Dmaven.repo.local={repository}",
            f"-Dkafka.version={KAFKA_VERSION}",
            "-DincludeScope=runtime",
            "-DoutputDirectory=libs",
            _COPY_DEPENDENCIES,
        ],
        env={"JAVA_HOME": str(java_home), "MAVEN_OPTS": " ".join(java_options)},
        progress=r"Downloaded.*/(\S+) \(",
    )
    shutil.rmtree(repository)


def _installed_maven(java_home: Path) -> Path | None:
    program = shutil.which("mvn")
    if program is None:
        return None
    # A version manager's shim is on PATH even when it has no Maven behind it.
    trial = subprocess.run(
        [program, "--version"],
        env={**os.environ, "JAVA_HOME": str(java_home)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    return Path(program).absolute() if trial.returncode == 0 else None


def _fetched_maven() -> Path:
    # Its one dependency is Java, which we have by now.
    prefix = fetch_from_conda_forge("maven", "Maven", "maven >=3.6,<4", with_dependencies=False, instead="Maven")
    return prefix / "bin" / "mvn"
