import os
import signal
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import asyncpg
import pytest

from stateflows_es.local.account import unprivileged_account
from stateflows_es.local.ports import choose_port
from stateflows_es.local.postgres import Postgres
from stateflows_es.local.postgres_programs import installed_programs
from stateflows_es.model.errors import StateflowsError
from tests.local.support import ask, listener, listening_hosts, write_script
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def started(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Postgres]:
    """Started twice at once, in an awkward directory, by a user with strict habits and a server of their own."""
    server = Postgres(tmp_path_factory.mktemp("postgres") / "spaces, 'quotes' & żółć")
    umask = os.umask(0o077)
    try:
        with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as threads:
            patch.setenv("PGDATA", "/no/such/directory")
            patch.setenv("PGDATESTYLE", "German")
            urls = list(threads.map(lambda _: Postgres(server.directory).start(), range(2)))
        os.umask(umask)
        assert urls == [server.url()] * 2
        yield server
    finally:
        os.umask(umask)
        server.stop(wipe=True)


@pytest.fixture
def server(started: Postgres) -> Postgres:
    started.start()
    return started


@pytest.fixture
def own_server(tmp_path: Path) -> Iterator[Postgres]:
    server = Postgres(tmp_path / "postgres")
    yield server
    server.stop(wipe=True)


async def test_it_has_unicode_and_contrib_and_none_of_the_shells_settings(server: Postgres) -> None:
    await ask(server.url(), "CREATE EXTENSION pg_trgm")
    assert await ask(server.url(), "SELECT lower('ŻÓŁĆ')") == "żółć"
    assert await ask(server.url(), "SHOW server_encoding") == "UTF8"
    assert await ask(server.url(), "SHOW DateStyle") == "ISO, MDY"


async def test_only_loopback_and_only_the_password_let_anyone_in(server: Postgres) -> None:
    url, password = server.url(), urlsplit(server.url()).password
    assert listening_hosts(server.pid()) == ["127.0.0.1"]
    assert await ask(url, "SHOW unix_socket_directories") == ""
    with pytest.raises(asyncpg.InvalidPasswordError):
        await ask(url.replace(password, "guess"), "SELECT 1")
    [holder] = [
        path for path in server.directory.rglob("*") if path.is_file() and password.encode() in path.read_bytes()
    ]
    assert stat.S_IMODE(holder.stat().st_mode) == 0o600


@pytest.mark.parametrize("ending", ["stop", "kill", "sigkill"])
async def test_a_restart_keeps_the_url_and_what_was_committed(server: Postgres, ending: str) -> None:
    url = server.url()
    connection = await asyncpg.connect(url)
    await connection.execute(f"CREATE TABLE after_{ending} AS SELECT 'committed' AS word")
    await connection.execute(f"BEGIN; INSERT INTO after_{ending} VALUES ('not committed')")
    if ending == "sigkill":
        os.kill(server.pid(), signal.SIGKILL)
        wait_until(lambda: server.pid() is None)
    else:
        getattr(server, ending)()
        assert server.url() is None
    connection.terminate()

    assert Postgres(server.directory).start() == url
    assert await ask(url, f"SELECT array_agg(word) FROM after_{ending}") == ["committed"]
    assert ("automatic recovery" in server.log.read_text()) == (ending != "stop")


async def test_a_busy_port_is_left_alone_also_if_it_is_taken_late(
    server: Postgres, monkeypatch: pytest.MonkeyPatch
) -> None:
    server.stop()
    with listener() as busy, listener() as thief:
        taken = [each.getsockname()[1] for each in (busy, thief)]
        late = taken[1:]

        def lose_the_first(preferred: Iterable[int]) -> int:
            return late.pop() if late else choose_port(preferred)

        monkeypatch.setattr("stateflows_es.local.postgres.choose_port", lose_the_first)
        url = Postgres(server.directory, port=taken[0]).start()
    assert not late and urlsplit(url).port not in taken
    assert await ask(url, "SELECT 1") == 1


async def test_damaged_data_is_named_in_one_line_and_a_wipe_cures_it(own_server: Postgres) -> None:
    url = own_server.start()
    data = Path(await ask(url, "SHOW data_directory"))
    own_server.stop()
    (data / "global" / "pg_control").write_bytes(bytes(8192))
    with pytest.raises(
        StateflowsError, match=r"PostgreSQL stopped while starting: .*(incompatible|checksum).*\.log\)$"
    ):
        own_server.start()
    assert own_server.url() is None

    own_server.stop(wipe=True)
    assert not data.exists()
    assert urlsplit(own_server.start()).password != urlsplit(url).password


@pytest.mark.parametrize(
    ("version", "has_contrib", "wanted", "usable"),
    [(15, True, None, True), (14, True, None, False), (16, False, None, False), (16, True, 15, False)],
)
def test_programs_that_are_old_or_incomplete_or_do_not_fit_the_data_count_as_missing(
    monkeypatch: pytest.MonkeyPatch, version: int, has_contrib: bool, wanted: int | None, usable: bool
) -> None:
    with TemporaryDirectory() as name:  # not tmp_path, which only its owner can enter
        root = Path(name).resolve()
        root.chmod(0o755)
        write_script(root / "bin" / "initdb", f"echo 'VERSION={version}.1\nshare_path={root}' >&2")
        if has_contrib:
            write_script(root / "extension" / "pg_trgm.control", "")
        monkeypatch.setenv("PATH", str(root / "bin"))
        monkeypatch.setattr("stateflows_es.local.postgres_programs._DEBIAN", root / "none")
        assert installed_programs(unprivileged_account(), wanted) == (root / "bin" if usable else None)


@pytest.mark.acceptance
@pytest.mark.usefixtures("empty_cache")
async def test_conda_forges_runs_for_this_user_too_even_if_that_is_root(
    own_server: Postgres, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setattr("stateflows_es.local.postgres_programs.installed_programs", lambda *_: None)
    umask = os.umask(0o077)
    with TemporaryDirectory() as system_cache:
        monkeypatch.setattr("stateflows_es.local.account._SYSTEM_CACHE", Path(system_cache))
        try:
            url = own_server.start()
            assert "Fetching PostgreSQL from conda-forge" in capsys.readouterr().err
            await ask(url, "CREATE EXTENSION pg_trgm")
            assert (
                await ask(url, "SELECT timezone('Europe/Rome', timestamptz '2030-07-01 12:00Z')::time::text")
                == "14:00:00"
            )
        finally:
            os.umask(umask)
            own_server.stop(wipe=True)
