"""The first run of a user who is not root, and has no Java, Maven, PostgreSQL or py-rattler."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.local.support import ask, commit_to_new_topic, listener, read_first_in_group, write_script

REPOSITORY = Path(__file__).parents[2]
# Debian's PostgreSQL is found off PATH too, so it has to be hidden.
COMMANDS = """
from stateflows_es.cli.local import commands
from stateflows_es.local import postgres_programs
postgres_programs._DEBIAN /= "hidden"
commands()
"""
TOOLS_OF_THE_MVN_SCRIPT = ["basename", "cat", "dirname", "expr", "ls", "sed", "sh", "tr", "uname"]
PERSONAL_SETTINGS = ("JAVA_HOME", "M2_HOME", "MAVEN_HOME", "PYTHONPATH", "XDG_CACHE_HOME")


class BareMachine:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        self.home = root / "home of a user"
        self.cache = self.home / ".cache" / "stateflows"
        self.home.mkdir()
        os.chown(self.home, self.user.pw_uid, -1)
        root.chmod(0o755)

        write_script(root / "bin" / "java", "echo 'java.home = /old\njava.specification.version = 1.8' >&2")
        for tool in TOOLS_OF_THE_MVN_SCRIPT:
            (root / "bin" / tool).symlink_to(shutil.which(tool) or tool)
        self._copy_python_without_rattler()

    def _copy_python_without_rattler(self) -> None:
        """Another user may have no way into the directories where Python and this checkout are."""
        python = Path(sys.executable)
        if os.geteuid() == 0:
            shutil.copy(python, self.root / "bin" / "python")
            shutil.copytree(
                sysconfig.get_path("stdlib"),
                self.root / sys.platlibdir / Path(sysconfig.get_path("stdlib")).name,
                ignore=shutil.ignore_patterns("site-packages", "test", "__pycache__", "config-*"),
            )
            for library in Path(sys.base_prefix, "lib").glob("libpython*.so*"):
                shutil.copy(library, self.root / "lib")
        else:
            (self.root / "bin" / "python").symlink_to(python.resolve())

        packages = self.root / "packages"
        unwanted = shutil.ignore_patterns("*rattler*", "mypy", "__pycache__")
        shutil.copytree(sysconfig.get_path("purelib"), packages, ignore=unwanted)
        layout = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["setuptools"]
        for package, source in layout["package-dir"].items():
            shutil.copytree(REPOSITORY / source, packages / package.replace(".", "/"), dirs_exist_ok=True)

    def local(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        env = {name: value for name, value in os.environ.items() if name not in PERSONAL_SETTINGS}
        env |= {
            "HOME": str(self.home),
            "PATH": str(self.root / "bin"),
            "PYTHONPATH": str(self.root / "packages"),
            "LD_LIBRARY_PATH": str(self.root / "lib"),
        }
        as_root = os.geteuid() == 0
        result = subprocess.run(
            [self.root / "bin" / "python", "-c", COMMANDS, *arguments],
            cwd=self.home,
            env=env,
            user=self.user.pw_uid if as_root else None,
            group=self.user.pw_gid if as_root else None,
            extra_groups=[] if as_root else None,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result


@pytest.fixture
def machine() -> Iterator[BareMachine]:
    # Not tmp_path, which only its owner can enter.
    with TemporaryDirectory() as root:
        machine = BareMachine(Path(root))
        yield machine
        machine.local("down", "--wipe")


@pytest.mark.acceptance
@pytest.mark.timeout(900)
async def test_up_fetches_everything_once_and_needs_no_root(machine: BareMachine) -> None:
    with listener() as busy:
        port = str(busy.getsockname()[1])
        up = ["up", "--json", "--port", port, "--database-port", port]
        first = machine.local(*up)
        address, url = json.loads(first.stdout).values()
        for what in ("py-rattler", "Java", "Maven", "Kafka", "PostgreSQL"):
            assert f"Fetching {what}" in first.stderr
        assert (machine.cache / "broker" / "kafka.log").stat().st_uid == machine.user.pw_uid != 0
        assert {path.name for path in machine.home.iterdir()} == {".cache"}
        await commit_to_new_topic(address, "orders", b"first")
        await ask(url, "CREATE EXTENSION pg_trgm")
        assert await ask(url, "SELECT setting FROM pg_config WHERE name = 'BINDIR'") == str(
            machine.cache.resolve() / "downloads" / "postgresql" / "bin"
        )

        assert "is stopped" in machine.local("down").stdout
        second = machine.local(*up)

    assert "Fetching" not in second.stderr
    assert second.stdout == first.stdout
    assert await read_first_in_group(address, "orders") == b"first"
    assert await ask(url, "SELECT similarity('kept', 'kept')") == 1
