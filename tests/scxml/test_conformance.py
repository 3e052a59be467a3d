"""The cases of the SCXML Test Framework, on the production runtime."""

import json
from datetime import timedelta
from pathlib import Path
from xml.etree import ElementTree

import pytest

from stateflows_es import App, Status
from stateflows_es.scxml import Signal, load
from stateflows_es.testing import TestHost

CASES = Path(__file__).parents[3] / "shared" / "data" / "scxml"
DOCUMENTS = sorted(CASES.glob("*/*.scxml"))

pytestmark = pytest.mark.skipif(not DOCUMENTS, reason=f"the SCXML cases are not in {CASES}")


def states_and_leaves(path):
    def is_state(element):
        return element.tag.rpartition("}")[2] in ("state", "parallel", "final")

    states = list(filter(is_state, ElementTree.parse(path).iter()))
    return {state.get("id") for state in states}, {state.get("id") for state in states if not any(map(is_state, state))}


def test_all_the_cases_are_there():
    assert len(DOCUMENTS) == 59


@pytest.mark.parametrize("path", DOCUMENTS, ids=lambda path: f"{path.parent.name}/{path.stem}")
async def test_case(path):
    script, machine = json.loads(path.with_suffix(".json").read_text()), load(path)
    states, leaves = states_and_leaves(path)
    async with TestHost(App("x", [machine])) as host:
        handle = host.client[machine["1"]]

        async def active_leaves():
            active = set((await handle.status()).states)
            assert active <= states
            return active & leaves

        assert (await handle.initialize()).status is Status.INITIALIZED
        assert await active_leaves() == set(script["initialConfiguration"])
        for step in script["events"]:
            await host.advance(timedelta(milliseconds=step.get("after", 0)))
            result = await handle.send(Signal(step["event"]["name"]))
            assert result.status in (Status.CONSUMED, Status.NOT_CONSUMED), result.errors
            assert await active_leaves() == set(step["nextConfiguration"]), step
