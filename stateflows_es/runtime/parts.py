"""Builds the parts of one tenure on its restored records, each after those that it uses."""

from collections.abc import Callable, Sequence
from functools import partial

from stateflows_es.model.envelope import OWN_TOPIC, Origin
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime.alarms import Alarms
from stateflows_es.runtime.calls.callees import Callees
from stateflows_es.runtime.calls.callers import Callers
from stateflows_es.runtime.calls.claims import Claims
from stateflows_es.runtime.calls.control import Control
from stateflows_es.runtime.calls.cycles import Cycles
from stateflows_es.runtime.calls.flights import Flights
from stateflows_es.runtime.calls.open_calls import OpenCalls
from stateflows_es.runtime.calls.participants import Participants
from stateflows_es.runtime.calls.prepared import Preparations
from stateflows_es.runtime.calls.recipients import Recipients
from stateflows_es.runtime.calls.roots import Roots
from stateflows_es.runtime.crashes.lanes import Pending
from stateflows_es.runtime.crashes.search import Search
from stateflows_es.runtime.deadlines import Deadlines
from stateflows_es.runtime.driver import Driver
from stateflows_es.runtime.endings import Endings
from stateflows_es.runtime.express import Express
from stateflows_es.runtime.failures import Failures
from stateflows_es.runtime.host import Host
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.letters.redrives import Redrives
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.notifications.notifier import Notifier
from stateflows_es.runtime.outside import Outside
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.runtime.releases import Releases
from stateflows_es.runtime.resources.admission import Admission
from stateflows_es.runtime.resources.permits import Permits
from stateflows_es.runtime.runner import Runner
from stateflows_es.runtime.schedule import DUE_TIMES, Schedule
from stateflows_es.runtime.sequencer import Sequencer
from stateflows_es.runtime.streams.checkpoints import Checkpoints
from stateflows_es.runtime.streams.regulars import Regulars
from stateflows_es.runtime.streams.stream import Tools
from stateflows_es.runtime.streams.streams import Streams
from stateflows_es.runtime.tasks import LoopTasks
from stateflows_es.runtime.timers import Timers
from stateflows_es.runtime.waits import Waits
from stateflows_es.runtime.worker_wide import worker_wide


class Parts:
    """`wake` is for when there is more to run or to commit."""

    def __init__(
        self,
        host: Host,
        layout: Layout,
        number: int,
        ledger: Ledger,
        inputs: Sequence[Input],
        clock: Clock,
        wake: Callable[[], None],
        on_finish: Callable[[], None],
    ) -> None:
        settings, pipelines = host.settings, host.pipelines
        origin = Origin(OWN_TOPIC, layout.topics[Topic.JOURNAL].id, number)
        self.due = due = Schedule(ledger, DUE_TIMES)
        self.deadlines = deadlines = Deadlines()
        self.receipts = receipts = Receipts(ledger, in_ms(settings.receipt_period))
        self.permits = permits = Permits(worker_wide(host).pools, clock, deadlines, host.meter, on_finish)
        new_driver = partial(Driver, settings.turn_timeout, on_finish, permits, host.meter)
        self.driver = driver = new_driver()
        self.post = post = Post(host.app, layout, number, host.log, ledger)
        live = Instances(ledger, int(settings.memory_cache_mb * 2**20) // layout.partitions)
        timers = Timers(ledger, due, live, origin)
        self.notifier = notifier = Notifier(pipelines, layout, number, ledger, due, live, post, wake)
        self.recorder = recorder = Recorder(layout, number, ledger, live, receipts, timers, post, notifier, host.meter)
        open_calls, inboxes = OpenCalls(ledger, post, origin, clock), notifier.inboxes
        self.mailboxes = mailboxes = Mailboxes(
            ledger, due, open_calls, recorder.letters.redriving, settings.mailbox_events
        )

        flights, callees, recipients = Flights(post), Callees(ledger, receipts, post), Recipients(ledger, host.app)
        claims = Claims(clock, post, deadlines, flights, mailboxes)
        callers = Callers(
            settings, clock, origin, layout.max_event_bytes, post, deadlines, flights,
            open_calls, recipients, mailboxes, inboxes, claims, wake,
        )  # fmt: skip
        self.outside = outside = Outside(
            host.services, clock, ledger, timers, mailboxes, post, driver, callers, recorder
        )
        outside.start_versions, outside.tracer = host.versions.start, host.tracer
        outside.notices, outside.tasks = notifier, LoopTasks(host.pace, settings.turn_timeout)

        endings = Endings(pipelines, clock, ledger, live, receipts, mailboxes, recorder, outside, callees, recipients)
        failures = Failures(clock, live, timers, mailboxes, driver, recorder, outside, inboxes, endings)
        releases = Releases(ledger, live, receipts, mailboxes, recorder, callees, inboxes, endings)
        redrives = Redrives(ledger, live, receipts, recorder, endings, releases)
        regulars = Regulars(new_driver(), live, receipts, outside, callees, inboxes)
        tools = Tools(ledger, live, outside, Checkpoints(origin, live, receipts, recorder, endings), regulars)
        self.streams = streams = Streams(
            pipelines, clock, tools, mailboxes, flights, endings, releases, host.versions, permits, on_finish
        )
        outside.streaming = streams.by_key
        self.waits = waits = Waits(host, recorder.event_limit, live, mailboxes, callees, endings, on_finish)
        runner = Runner(
            pipelines, clock, live, receipts, mailboxes, driver, recorder,
            outside, callees, recipients, inboxes, endings, failures, releases, redrives, streams, waits, host.payloads,
            Admission(clock, permits, mailboxes, releases, endings) if permits.are_limited else None,
        )  # fmt: skip

        prepared = Preparations(ledger, live, recorder, endings, layout.max_message_bytes(Topic.JOURNAL))
        outside.prepared_schedules = prepared.schedules
        resumed_at = {source: source.position for source in inputs}
        participants = Participants(
            clock, resumed_at, deadlines, flights, callees, claims, prepared,
            mailboxes, runner, endings, permits, layout.max_message_bytes(Topic.CONTROL),
        )  # fmt: skip
        cycles = Cycles(clock, post, deadlines, flights, claims, callees, mailboxes, streams.held_calls)
        roots = Roots(post, flights, callers, mailboxes, driver, runner, wake)
        self.control = control = Control(flights, callees, roots, claims, participants, cycles, mailboxes, runner)

        self.pending = Pending(ledger, DUE_TIMES, mailboxes, streams, waits)
        self.search = Search(settings, origin.topic_id, number, recorder.letters.unaddressed, ledger)

        backlogs = {source: source.end_at_takeover for source in inputs if source.origin.topic != Topic.CONTROL}
        express = Express(
            host, layout, number, ledger, live, mailboxes, driver, runner, outside, notifier,
            is_limited=permits.are_limited,
        )  # fmt: skip
        self.sequencer = Sequencer(
            layout, number, clock, live, mailboxes, driver, recorder,
            runner, endings, timers, Alarms(due, backlogs, clock()), deadlines, control, post, streams, permits,
            express,
        )  # fmt: skip


def in_ms(seconds: float) -> int:
    return max(1, round(seconds * 1000))
