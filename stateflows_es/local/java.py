"""Finds a Java that can run Kafka, or fetches one."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from stateflows_es.local.conda import fetch_from_conda_forge
from stateflows_es.local.errors import LocalServiceError

_OLDEST_VERSION = 17


def java_home() -> Path:
    return installed_java_home() or _fetched_java_home()


def installed_java_home() -> Path | None:
    """The Java of JAVA_HOME, else that of PATH. One that is too old or broken counts as missing."""
    configured = os.environ.get("JAVA_HOME")
    for name in [f"{configured}/bin/java", "java"] if configured else ["java"]:
        if (program := shutil.which(name)) and (home := _home_if_usable(program)):
            return home
    return None


def _fetched_java_home() -> Path:
    prefix = fetch_from_conda_forge(
        "java", "Java", "openjdk >=17,<22", with_dependencies=True, instead=f"Java {_OLDEST_VERSION} or later and Maven"
    )
    if home := _home_if_usable(prefix / "bin" / "java"):
        return home
    raise LocalServiceError(f"The Java in {prefix} does not run here. Install Java {_OLDEST_VERSION} or later.")


def _home_if_usable(program: str | Path) -> Path | None:
    # Ask Java itself, since the program may be a version manager's shim or the stub of macOS.
    try:
        settings = subprocess.run(
            [program, "-XshowSettings:properties", "-version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        ).stderr
    except OSError:
        return None
    version = re.search(r"java\.specification\.version = (\d+)", settings)
    home = re.search(r"java\.home = (.+)", settings)
    return Path(home[1]) if home and version and int(version[1]) >= _OLDEST_VERSION else None
