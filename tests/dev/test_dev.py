import os
import signal

import pytest

from stateflows_es.local.broker import default_broker
from stateflows_es.local.postgres import default_postgres
from tests.dev.support import SHOP
from tests.local.support import listener
from tests.support.waiting import wait_until

RENAMED = SHOP.replace("Unpaid", "Open")


def test_from_nothing_through_saves_to_ctrl_c(start_dev, project):
    dev = start_dev("--port", 0)
    dev.is_ready()
    assert "Order" in dev.get("/classes") and "<html" in dev.get("/dashboard")
    assert dev.greeting(1) == "hello"
    wait_until(lambda: "Order/1" in dev.in_another_shell("list"))
    assert "worker    | " in dev.log and "gateway   | " in dev.log and "postgresql://" not in dev.log
    worker = dev.child("worker")

    (project / "words.py").write_text("GREETING = 'hello\n")
    dev.says(r"check +\| error: .*SyntaxError.*words\.py(.|\n)*not reloaded")
    assert dev.child("worker") == worker and "Order" in dev.get("/classes")

    (project / "words.py").write_text("raise SystemExit(0)\n")
    dev.says(r"check +\| error: .*SystemExit(.|\n)*not reloaded")

    os.kill(dev.child("projector"), signal.SIGKILL)
    dev.says("the projector was killed by signal 9")

    (project / "words.py").write_text("GREETING = 'howdy'\n")
    (project / "shop.py").write_text(RENAMED)
    dev.says(r"accepted a change that a deployment would refuse:\n.*the state Unpaid is gone(.|\n)*reloaded in")
    assert dev.greeting(2) == "howdy"
    assert dev.child("projector")

    dev.send_signal(signal.SIGINT)
    assert dev.wait() == 0
    assert dev.processes() == {}
    assert default_broker().address() is default_postgres().url() is None
    assert "Traceback" not in dev.log


@pytest.mark.usefixtures("database")
async def test_on_given_services_a_change_needs_consent_and_a_kill_leaves_no_child(
    bare_stage, start_dev, project, private_cache
):
    dev = start_dev("--port", 0)
    dev.is_ready()
    assert dev.greeting(1) == "hello"
    worker, catalog = dev.child("worker"), await bare_stage.bounds("catalog")

    (project / "shop.py").write_text(SHOP.replace(", initial=True", ""))
    dev.says(r"check +\| error: .*\n.*needs one state with initial=True(.|\n)*not reloaded")
    (project / "shop.py").write_text(RENAMED)
    dev.says(r"the state Unpaid is gone(.|\n)*--accept-changes(.|\n)*not reloaded")
    assert (dev.child("worker"), await bare_stage.bounds("catalog")) == (worker, catalog)

    dev.kill()
    wait_until(lambda: not dev.processes())
    assert {path.name for path in private_cache.iterdir()} == {"downloads"}


@pytest.mark.acceptance
@pytest.mark.usefixtures("database")
async def test_a_refused_change_ends_a_start_unless_it_is_accepted(bare_stage, start_dev, project):
    first = start_dev("--port", 0)
    first.is_ready()
    first.greeting(1)
    first.terminate()
    assert first.wait() == 0 and not first.processes()

    (project / "shop.py").write_text(RENAMED)
    refused = start_dev("--port", 0)
    assert refused.wait() == 1 and "the state Unpaid is gone" in refused.log
    accepting = start_dev("--port", 0, "--accept-changes")
    accepting.is_ready()
    assert accepting.greeting(2) == "hello"


@pytest.mark.acceptance
def test_a_killed_dev_takes_along_the_service_that_it_started_and_no_other(start_dev, project):
    (project / "shop.py").write_text(SHOP + "app.source('payments')(lambda record: [])\n")
    postgres = default_postgres()
    url = postgres.start()
    dev = start_dev("--port", 0)
    dev.is_ready()
    assert dev.greeting(1) == "hello"
    dev.kill()
    wait_until(lambda: not dev.processes())
    assert (default_broker().address(), postgres.url()) == (None, url)


def test_a_busy_port_or_a_wrong_app_starts_nothing(start_dev, project, private_cache):
    with listener() as busy:
        port = busy.getsockname()[1]
        dev = start_dev("--port", port)
        assert dev.wait() == 1
    assert dev.log == f"error: port {port} is in use. Stop what listens there, or choose another with --port\n"

    (project / "words.py").unlink()
    dev = start_dev("--port", 0)
    assert dev.wait() == 2 and dev.log.startswith("error: cannot import shop.py")
    assert {path.name for path in private_cache.iterdir()} == {"downloads"}
