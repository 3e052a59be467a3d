"""What `load` accepts and refuses, and what the machine then does."""

from datetime import timedelta

import pytest

from stateflows_es import App, DefinitionError, StateMachine, Status
from stateflows_es.scxml import Signal, document, load
from stateflows_es.testing import TestHost
from tests.behaviors.support import Go, Subject, cause


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chart.scxml"


@pytest.fixture
def loaded(path):
    def loaded(body, attributes=""):
        path.write_text(f'<scxml xmlns="http://www.w3.org/2005/07/scxml" version="1.0" {attributes}>\n{body}\n</scxml>')
        return load(path)

    return loaded


def refusals(path, attempt):
    with pytest.raises(DefinitionError) as caught:
        attempt()
    return [line.strip().removeprefix(f"{path}:") for line in str(caught.value).splitlines()[1:]]


def states_after(machine, *names):
    subject = Subject(machine)
    assert subject.send("Initialize").status is Status.INITIALIZED
    for name in names:
        subject.send(Signal(name))
    return subject.states


def test_a_machine_is_named_by_its_document_or_else_its_file(loaded, path):
    assert loaded('<state id="a"/>', 'name="Door"').name == "Door"
    assert (loaded('<state id="a"/>').name, load(str(path)).name) == ("chart", "chart")


def test_a_signal_is_plain_json_and_any_chart_takes_it(loaded):
    subject = Subject(loaded('<state id="a"/>'))
    assert Signal("go") == Signal(name="go")
    assert subject.send("Signal", b'{"name": "go"}').status is Status.NOT_CONSUMED
    for data in b"{}", b'{"name": ""}', b'{"name": 1}', b'"go"':
        assert subject.send("Signal", data).status is Status.INVALID


@pytest.mark.parametrize("descriptor", ["door", "door.", "door.*", "bell door"])
def test_a_descriptor_matches_whole_tokens(loaded, descriptor):
    machine = loaded(f'<state id="a"><transition event="{descriptor}" target="b"/></state><state id="b"/>')
    assert [states_after(machine, name) for name in ("door", "door.open", "doorbell", "Door")] == ["b", "b", "a", "a"]


def test_an_initial_element_runs_its_actions_after_the_parents_entry(loaded):
    machine = loaded("""
        <state id="p">
          <onentry><raise event="first"/></onentry>
          <initial><transition target="a"><send event="second" target="#_internal"/></transition></initial>
          <state id="skipped"/>
          <state id="a"><onentry><raise event="third"/></onentry><transition event="first" target="b"/></state>
          <state id="b"><transition event="second" target="c"/></state>
          <state id="c"><transition event="third" target="d"/></state>
          <state id="d"/>
        </state>""")
    assert states_after(machine) == "p d"


def test_a_history_without_a_transition_leads_to_the_first_state_even_as_the_initial_one(loaded):
    machine = loaded("""
        <state id="p" initial="h">
          <history id="h"/><state id="a"><transition event="go" target="b"/></state><state id="b"/>
          <transition event="again" target="p"/>
        </state>""")
    assert (states_after(machine), states_after(machine, "go", "again")) == ("p a", "p b")


def test_done_events_follow_final_states_and_a_top_level_one_finalizes_the_instance(loaded):
    subject = Subject(
        loaded("""
        <parallel id="both">
          <state id="x"><state id="x1"><transition event="x" target="x2"/></state><final id="x2"/></state>
          <state id="y"><state id="y1"><transition event="done.state.x" target="y2"/></state><final id="y2"/></state>
          <transition event="done.state.both" target="end"/>
        </parallel>
        <final id="end"><onentry><raise event="ignored"/></onentry></final>""")
    )
    subject.send(Signal("x"))
    assert (subject.states, subject.stored.lifecycle) == ("end", "Finalized")


def test_a_loop_of_raised_events_fails_at_the_step_limit(loaded):
    subject = Subject(loaded('<state id="a"><transition event="go"><raise event="go"/></transition></state>'))
    outcome = subject.send(Signal("go"))
    assert (outcome.status, "raised events were still firing after 1000" in cause(outcome)) == (Status.FAILED, True)


async def test_a_send_gets_a_turn_of_its_own_and_a_delayed_one_survives_a_restart(loaded):
    machine = loaded("""
        <state id="a">
          <onentry><send event="late" delay="1.5m"/><send event="sent"/><raise event="raised"/></onentry>
          <transition event="raised" target="b"/>
        </state>
        <state id="b"><transition event="sent" target="c"/></state>
        <state id="c"><transition event="late" target="d"/></state>
        <state id="d"/>""")
    async with TestHost(App("x", [machine])) as host:
        handle = host.client[machine["1"]]
        await handle.initialize()
        await host.advance(timedelta(seconds=89.999))
        assert (await handle.status()).states == ["c"]
        await host.restart()
        await host.advance(timedelta(milliseconds=1))
        assert (await handle.status()).states == ["d"]


def test_sm_35_a_loaded_machine_takes_code_through_extension(loaded):
    base = loaded('<state id="p" initial="b"><state id="a"/><state id="b"/></state>')
    machine, seen = StateMachine("Extended", extends=base), []
    machine.inherited("b").on_entry(lambda ctx: seen.append(ctx.states))
    assert (states_after(machine), states_after(base), seen) == ("p b", "p b", [("p", "b")])


def test_everything_unsupported_is_refused_together_by_element_and_line(loaded, path):
    body = """<datamodel><data id="n" expr="0"/></datamodel>
        <script>n = 1</script>
        <state id="a" xmlns:editor="urn:editor" editor:x="10">
          <invoke src="other.scxml"/>
          <onentry><assign location="n" expr="2"/></onentry>
          <transition event="go" cond="n == 1" target="nowhere"/>
          <editor:note/>
        </state>"""
    assert refusals(path, lambda: loaded(body)) == [
        "2: <datamodel> is not supported",
        "3: <script> is not supported",
        "5: <invoke> is not supported",
        "6: <assign> is not supported",
        "7: <transition>: the attribute cond is not supported",
        "7: <transition>: target names 'nowhere', and nothing has that id",
        "8: <note> of urn:editor is not supported",
    ]


def entering(action):
    return f'<state id="a"><onentry>{action}</onentry></state>'


def around(part):
    return f'<state id="p">{part}<state id="a"/><state id="b"/></state><state id="z"/>'


REFUSED = [
    *((entering(f"<{tag}/>"), f"<{tag}> is not supported") for tag in ("log", "if", "foreach", "cancel", "blink")),
    (entering("<raise/>"), "<raise>: event must be one name"),
    (entering('<send event="a b"/>'), "<send>: event must be one name"),
    (entering('<send event="e" delayexpr="n"/>'), "the attribute delayexpr is not supported"),
    (entering('<send event="e" type="http"/>'), "the attribute type is not supported"),
    (entering('<send event="e"><param name="n"/></send>'), "<param> is not supported"),
    (entering('<send event="e" target="#_parent"/>'), "the target '#_parent' is not supported"),
    (entering('<send event="e" target="#_internal" delay="1s"/>'), "only #_internal is, without a delay"),
    *((entering(f'<send event="e" delay="{text}"/>'), "delay must be") for text in ("5", "-1s", "", "9999999d")),
    ('<final id="a"><donedata/></final>', "<donedata> is not supported"),
    ('<final id="a"><transition target="a"/></final>', "<transition> cannot be inside <final>"),
    ('<parallel id="a"><final id="b"/></parallel>', "<final> cannot be inside <parallel>"),
    ('<state id="a"><transition/></state>', "<transition>: it needs an event or a target"),
    ("<state/>", "<state>: it needs an id"),
    ('<state id="a"/><final id="a"/>', "the id a is already used on line 2"),
    ('<state id="a" initial="a"/>', "initial names a, which is not inside the state"),
    ('<state id="a"><history id="h"/></state>', "its parent has no states to remember"),
    ('<state id="p" initial="a"><initial><transition target="a"/></initial><state id="a"/></state>', "already has its"),
    (around("<initial/>"), "<initial>: it takes one <transition>"),
    (around('<initial><transition event="e" target="a"/></initial>'), "cannot have an event"),
    (around('<history id="h" type="wide"/>'), "type must be shallow or deep, not 'wide'"),
    (around('<history id="h"><transition/></history>'), "it needs a target"),
    (around('<history id="h"><transition target="z"/></history>'), "names z, which is not inside the state"),
    (around('<history id="h"><transition target="h"/></history>'), "cannot lead to a history of the same state"),
    (around('<transition event="e" type="local"/>'), "type must be external or internal"),
    (around('<transition event=" " target="z"/>'), "event is empty"),
    (around('<transition event="e" target="a b"/>'), "names a and b, which are not parallel"),
    (around('<transition event="e" target="a p"/>'), "names a and p, which are not parallel"),
]


@pytest.mark.parametrize(("body", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_one_mistake(loaded, path, body, message):
    (refusal,) = refusals(path, lambda: loaded(body))
    assert refusal.startswith("2: <")
    assert message in refusal


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "1: this is not well-formed XML: no element found"),
        (b"<scxml>\n<state id='a'>\n</scxml>", "3: this is not well-formed XML: mismatched tag"),
        (b"<scxml><state id='\xff'/></scxml>", "1: this is not well-formed XML"),
        (b"<scxml><state id='&name;'/></scxml>", "1: this is not well-formed XML: undefined entity"),
        (b"\n<!DOCTYPE scxml [<!ENTITY a 'b'>]><scxml/>", "2: <!DOCTYPE> is not supported, nor are entities"),
        (b"<?xml version='1.0' encoding='klingon'?><scxml/>", "1: unknown encoding"),
        (b"<html/>", "1: the root must be <scxml>"),
        (b"<scxml/>", "1: <scxml>: there are no states"),
        (b"<scxml version='2.0'><state id='a'/></scxml>", "1: <scxml>: version must be 1.0"),
        (b"<scxml>" + b"<state>\n" * 100_000, "100: <state> is nested more than 100 elements deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_chart(path, content, message):
    path.write_bytes(content)
    (refusal,) = refusals(path, lambda: load(path))
    assert refusal.startswith(message)


def test_a_missing_or_oversized_file_is_named(loaded, path, monkeypatch):
    with pytest.raises(DefinitionError, match=r"(?s)chart\.scxml cannot be loaded.*No such file"):
        load(path)
    monkeypatch.setattr(document, "MAX_BYTES", 50)
    with pytest.raises(DefinitionError, match="the file is larger than"):
        loaded('<state id="a"/>')


def test_a_flood_of_mistakes_is_cut_short(loaded, path):
    assert refusals(path, lambda: loaded('<state id="a"/>' + "<script/>" * 1100))[100:] == ["and 1,000 more"]


def test_the_deepest_nesting_allowed_runs(loaded):
    depth = document.MAX_DEPTH - 2
    opening = "".join(f'<state id="s{level}">' for level in range(depth))
    machine = loaded(f'{opening}<transition event="go" target="s0"/>{"</state>" * depth}')
    assert len(states_after(machine, "go").split()) == depth


@pytest.mark.parametrize("options", [{}, {"reset_on_finalize": True}, {"keep_finalized": timedelta(seconds=1)}])
async def test_a_send_ends_with_its_session(loaded, options):
    base = loaded("""
        <state id="a">
          <onentry><send event="late" delay="30s"/></onentry>
          <transition event="ok" target="f"><send event="soon"/></transition>
        </state>
        <final id="f"/>""")
    machine = StateMachine("M", extends=base, **options)
    async with TestHost(App("x", [machine])) as host:
        handle = host.client[machine["1"]]
        await handle.initialize()
        await (handle.send(Signal("ok")) if options else handle.reset())
        await host.advance(timedelta(seconds=31))
        assert ((await handle.status()).states, host.dead_letters()) == ([], [])


async def test_sends_that_are_due_together_arrive_in_order_and_may_be_deferred(loaded):
    sends = "".join(f'<send event="{name}" delay="1s"/>' for name in "qwertyq")
    machine = StateMachine("M", extends=loaded(f'<state id="a"><onentry>{sends}</onentry></state><state id="b"/>'))
    a, b, seen = machine.inherited("a"), machine.inherited("b"), []
    a.defer(Signal)
    a.on(Go, to=b)
    b.on(Signal, do=lambda ctx, signal: seen.append(signal.name))
    async with TestHost(App("x", [machine])) as host:
        await host.client[machine["deferring"]].initialize()
        await host.client[machine["direct"]].send(Go())
        await host.advance(timedelta(seconds=1))
        assert seen == list("qwertyq")
        await host.restart()
        await host.client[machine["deferring"]].send(Go())
        assert seen == list("qwertyq") * 2


@pytest.mark.parametrize(
    "inside",
    ['<parallel id="p"><state id="a"><final id="f"/></state>{}</parallel>', '<state id="p"><final id="f"/>{}</state>'],
)
def test_done_state_waits_for_a_region_that_an_extension_adds(loaded, inside):
    base = loaded(inside.format('<transition event="done.state.p" target="z"/>') + '<state id="z"/>')
    machine = StateMachine("M", extends=base)
    region = machine.inherited("p").region("new")
    region.state("w", initial=True).on(Go, to=region.final("end"))
    subject = Subject(machine)
    subject.send("Initialize")
    assert subject.states.endswith("f w")
    subject.send(Go())
    assert subject.states == "z"


def test_done_state_is_raised_by_a_final_that_an_extension_adds(loaded):
    base = loaded('<state id="p"><state id="a"/><transition event="done.state.p" target="z"/></state><state id="z"/>')
    machine = StateMachine("M", extends=base)
    machine.inherited("a").default(to=machine.inherited("p").final("end"))
    assert states_after(machine) == "z"


async def test_observers_see_the_effects_of_an_initial_transition(loaded):
    initial = '<initial><transition target="b"><raise event="x"/></transition></initial>'
    machine, steps = loaded(f'<state id="a">{initial}<state id="b"/></state>'), []

    @machine.observer
    async def watch(ctx, step, proceed):
        steps.append(f"{step.kind} {step.name}")
        await proceed()

    await Subject(machine).run("Initialize")
    assert steps[-2:] == ["effect initial -> b", "entry b"]
