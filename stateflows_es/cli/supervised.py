"""One of the processes of `worker --processes`. It is run as a module, with its two lines to the supervisor."""

import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from stateflows_es.cli.interrupts import interrupt
from stateflows_es.cli.options import app_from
from stateflows_es.cli.service import running_service
from stateflows_es.cli.supervisor_lines import Failure, Loaded, Orders, Started, answer_questions
from stateflows_es.cli.working import work
from stateflows_es.model.errors import StateflowsError
from stateflows_es.monitoring.worker_subject import WorkerSubject
from stateflows_es.runtime.ownership import Owner
from stateflows_es.runtime.ports import Unrecoverable


class _Watched:
    def __init__(self, subject: WorkerSubject | None, news: Connection) -> None:
        self._subject, self._news = subject, news

    def watch(self, owner: Owner) -> None:
        if self._subject:
            self._subject.watch(owner)
        self._news.send(Started())


@asynccontextmanager
async def _monitoring(orders: Orders, app_name: str, news: Connection, probes: Connection) -> AsyncIterator[_Watched]:
    if orders.settings.metrics_port is None:
        yield _Watched(None, news)
        return
    subject = WorkerSubject(orders.settings, app_name)
    with subject.pulsing():
        threading.Thread(target=answer_questions, args=[subject, probes], name="stateflows-probes", daemon=True).start()
        news.send(Loaded(app_name))
        yield _Watched(subject, news)


def _label_logs(number: int) -> None:
    make_record = logging.getLogRecordFactory()

    def labelled(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if isinstance(record.msg, str):  # An app's own formatter may expect an object there.
            record.msg = f"process {number}: {record.msg}"
        return record

    logging.setLogRecordFactory(labelled)


def _follow(orders: Orders, news: Connection, probes: Connection) -> Failure | None:
    try:
        app = app_from(orders.app)
        with running_service("worker", orders.settings, app.name):
            _label_logs(orders.number)
            monitoring = _monitoring(orders, app.name, news, probes)
            try:
                work(app, orders.settings, monitoring, until_idle=orders.until_idle, is_alone=False)
            except Unrecoverable as error:
                # The last pass will meet that partition too, once the other processes have done their work.
                return None if orders.has_last_pass else Failure.of(error)
            except (StateflowsError, OSError) as error:
                return Failure.of(error)
    except (StateflowsError, OSError) as error:
        return Failure.of(error)
    return None


def _main() -> None:
    news, probes = (Connection(int(descriptor)) for descriptor in sys.argv[1:])
    for line in news, probes:
        os.set_inheritable(line.fileno(), False)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, interrupt)
        if failure := _follow(news.recv(), news, probes):
            news.send(failure)
            sys.exit(1)


if __name__ == "__main__":
    _main()
