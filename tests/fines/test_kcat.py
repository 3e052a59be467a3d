import subprocess

import pytest
from stateflows_es._fines.app import Payment, fine

from tests.support.cluster import values_of


@pytest.mark.acceptance
async def test_kcat_with_its_default_partitioner_and_the_client_reach_the_same_instance(stage):
    keys = [fine[f"K{number}"].key for number in range(40)]

    def kcat(value, *options):
        command = ["kcat", "-P", "-b", stage.servers, "-t", stage.name("events"), "-K", "=", *options]
        subprocess.run(command, input="".join(f"{key}={value}\n" for key in keys), text=True, check=True)

    kcat('{"type": "Create Fine", "data": {"cents": 100}}')
    kcat('{"cents": 30}', "-H", "ce_type=Payment")
    async with stage.worker(), stage.client() as client:
        await stage.expect("notifications", len(keys))
        for number in range(len(keys)):
            assert (await client[fine[f"K{number}"]].send(Payment(cents=70))).revision == 3

    assert 0 < len(await stage.read("internal")) < 2 * len(keys)
    instances = await stage.export()
    assert [line["states"] for line in instances.values()] == len(keys) * [("Closed", "Paid")]
    assert sorted(receipt["paid"] for receipt in values_of(await stage.read("notifications"))) == 40 * [30] + 40 * [100]
