"""A chart with every feature, and one whose names are all awkward."""

from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from types import new_class

from stateflows_es import Event, StateMachine

PLAYER = Path(__file__).with_name("player.scxml")


class Submit(Event): ...


class Approve(Event): ...


class Pause(Event): ...


class Resume(Event): ...


class Restart(Event): ...


class Note(Event, name="Add note"): ...


def handler(name):
    def function(*_, **__):
        return True

    function.__name__ = name
    return function


def every_feature():
    claim = StateMachine("Claim")
    claim.initializer(Submit, do=handler("open_claim"))
    draft = claim.state("Draft", initial=True)
    size = claim.choice("Size")
    split = claim.fork("Split")
    review = claim.state("Review")
    legal, money = review.region("Legal"), review.region("Money")
    reading, cleared = legal.state("Reading", initial=True), legal.state("Cleared")
    counting, auditing, counted = money.state("Counting", initial=True), money.state("Auditing"), money.state("Counted")
    both = claim.join("Both")
    payout = claim.state("Payout")
    deep, shallow = payout.history("Where"), payout.history("Stage", shallow=True)
    queued, transfer, sent = payout.state("Queued", initial=True), payout.state("Transfer"), payout.final("Sent")
    signing, wiring = transfer.state("Signing", initial=True), transfer.state("Wiring")
    paused = claim.state("Paused")
    route = claim.junction("Route")
    done, expired = claim.final("Done"), claim.final("Expired")

    draft.on_entry(handler("greet"))
    draft.on_exit(handler("save"))
    draft.on(Note, do=[handler("keep_note"), partial(handler("tell"), loudly=True)])
    draft.defer(Approve, when=handler("is_early"))
    draft.on(Submit, to=size, when=[handler("is_signed"), lambda ctx, _: ctx.instance != "0"], do=handler("stamp"))
    draft.after(timedelta(days=3), to=expired)
    size.then(to=split, when=handler("is_large"))
    size.then(to=payout, otherwise=True)
    split.then(to=reading)
    split.then(to=auditing)
    review.on_entry(handler("assign"))
    review.cron("0 9 * * MON", zone="Europe/Rome", do=handler("remind"))
    review.on(Restart, to=review)
    review.on(TimeoutError, to=draft)
    reading.on(Approve, to=cleared)
    reading.every(timedelta(hours=1), to=reading)
    counting.at(datetime(2030, 1, 1, tzinfo=UTC), to=counted)
    auditing.after(handler("audit_time"), to=counted)
    cleared.default(to=both)
    counted.default(to=both)
    both.then(to=payout)
    payout.on_finalize(handler("archive"))
    payout.default(to=done, when=payout.completed)
    payout.on(Pause, to=paused)
    payout.on(Restart, to=queued)
    payout.defer(Note)
    queued.calendar("EveryMonday", to=transfer)
    signing.on(Approve, to=wiring)
    wiring.on(Approve, to=sent)
    wiring.on(Restart, to=transfer, external=True)
    paused.on(Resume, to=route)
    route.then(to=deep, when=handler("is_recent"))
    route.then(to=shallow, otherwise=True)
    return claim


AWKWARD_NAMES = [
    'say "hi"',
    "it's /' here",
    "' first",
    "a: b ::: c",
    "a; b",
    "[*]",
    "[[link]] [text](page)",
    "[ab] (page)",
    "{ } }",
    "two\nlines\r\t\0",
    "back\\nslash\\",
    "<b>bold</b><br>",
    "<<fork>>",
    "<img:picture.png> <&star> <$sprite> <:sun:>",
    "%% note %%{init: {}}%%",
    "!include other.puml",
    "%date() $x $$y$$",
    "@enduml",
    "state",
    "end note",
    "x as y",
    "direction LR",
    "style a:#f00;",
    "classDef b:#f00;",
    "a --> b",
    "--",
    "**b** __u__ //i// ~~w~~ `c` _e_",
    "* item",
    "1. item",
    "# head",
    "= head",
    "|a|b|",
    "&amp; &#65; #65; <U+0041>",
    "fa:fa-car",
    "www.example.invalid",
    " padded  twice ",
    "Zażółć 状態 Ωμέγα 🚦",
]


def spelt_out(name):
    return name if name.isprintable() else repr(name)[1:-1]


def awkward(name):
    """The name is that of a machine, a state, a composite, a region, a choice, an event, a guard and an effect."""
    event = new_class("Awkward", (Event,), {"name": spelt_out(name)})
    machine = StateMachine(name)
    plain, outer = machine.state(name, initial=True), machine.state(f"{name}{name}")
    inner = outer.region(name).state("Inner", initial=True)
    choice = machine.choice(f"{name}?")
    plain.on(event, to=choice, when=handler(name), do=handler(name))
    choice.then(to=outer, otherwise=True)
    choice.then(to=plain, when=handler(name))
    outer.on(event, do=handler(name))
    inner.on(event, do=handler(name))
    return machine
