"""The client's methods, on an activity."""

from decimal import Decimal

import pytest

from stateflows_es import Refused, StateflowsError, Status
from tests.support import ward
from tests.support.ward import Alarm, Discharge, Reading

BED = ward.ingest["bed-1"]
READINGS = [Reading(celsius=Decimal("36.60000000000000000001")), Reading(celsius=Decimal(40))]
ALARMS = [Alarm(fahrenheit=Decimal("97.880000000000000000018")), Alarm(fahrenheit=Decimal(104))]


@pytest.fixture
async def stage(bare_stage):
    bare_stage.use(ward.app, f"{ward.__name__}:app")
    await bare_stage.create(partitions=1)
    return bare_stage


async def test_ac_33_input_gives_the_output_tokens_and_a_duplicate_gives_them_again(stage):
    async with stage.worker(), stage.client() as client:
        bed = client[BED]
        first, again = [await bed.input(iter(READINGS), id="b") for _ in range(2)]
        assert (first.status, again.status) == (Status.CONSUMED, Status.DUPLICATED)
        assert first.tokens(Alarm) == again.tokens(Alarm) == ALARMS
        with pytest.raises(Refused, match="Rejected: token 1, of type 'Alarm', fits no input pin"):
            (await bed.input(ALARMS)).tokens(Alarm)
        with pytest.raises(StateflowsError, match="tokens are given as a list, not as one Reading"):
            await bed.feed(READINGS[0])
        with pytest.raises(StateflowsError, match="TokensInput is too large"):
            await bed.feed(["x" * (1 << 20)])
        info = await bed.status()
        assert (info.states, info.expected_events) == (["discharged"], ["Discharge"])
        await bed.send(Discharge())
        assert (await bed.status()).status == "Finalized"
        assert (await bed.input(READINGS, stream=True)).status is Status.NOT_CONSUMED
        await bed.reset()
        assert (await bed.input(READINGS)).tokens(Alarm) == ALARMS


async def test_ac_43_ac_50_fed_and_accepted_batches_run_once_and_a_watch_gives_their_output(stage):
    async with stage.client() as client:
        bed = client[BED]
        await bed.feed(READINGS[:1], id="fed", headers={"flags": "NoForwarding"})
        async with stage.worker(), bed.watch(Alarm) as alarms:
            assert (await client[ward.ingest["other"]].checkpoint()).status is Status.CONSUMED
            assert (await bed.input(READINGS[:1], stream=True, id="fed")).original_status is Status.ACCEPTED
            assert (await bed.checkpoint()).status is Status.CONSUMED
            assert (await bed.input(READINGS[1:], stream=True, id="sent")).status is Status.ACCEPTED
            while await anext(alarms) != ALARMS[1]:
                pass
            assert (await bed.finalize()).status is Status.CONSUMED
    assert {name: line["data"] for name, line in (await stage.export()).items()} == {"bed-1": {"seen": 2}}
