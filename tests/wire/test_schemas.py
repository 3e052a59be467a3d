"""Stored records name their schema by its fingerprint, so a released schema may never change or go.

To change a format, add a schema that succeeds the old one, and add its fingerprint here.
"""

import pytest

from stateflows_es.wire.avro import Schema
from tests.wire.support import crc_64_avro, fingerprint, schema_names

RELEASED = {
    "AcceptedGap": "2c846f59a120356e",
    "Arrival": "d44971fdf6747f5d",
    "Audience": "515595a697f304f5",
    "CallAnswer": "3ec12592420927f8",
    "CallReceipt": "4498a89eca71314c",
    "Change": "65a6768a2dd95735",
    "Count": "66fd742496712874",
    "Decision": "cac043e611728611",
    "Definition": "4b817d6c1550ef00",
    "Deployment": "7ffaeba19a7a9a3d",
    "Fanout": "b06361ff28f8b3ac",
    "Gap": "48a2e0544a86420c",
    "Image": "8dff7301d4be6ba6",
    "Immediates": "40602b9999f0efa2",
    "Inquiry": "e951ad5170e9d308",
    "Instance": "340dde0e9cfaeade",
    "Letter": "c5b926474709b1d6",
    "Load": "98813fee58dbaf2c",
    "Marker": "d812573a81c7c52a",
    "Notice": "2bce975d2a508140",
    "OpenCall": "1d8c38bd201369aa",
    "Party": "8db05cfe01e71130",
    "Patch": "3583a55eb419a37e",
    "Pause": "f30ec3c3fa9e3667",
    "Prepared": "6fe7b6c0ccabc4b4",
    "Probe": "43e5df8817a5222f",
    "Progress": "98c2a57b90f3936e",
    "Rebuild": "15f32db9ab2e4a07",
    "Receipt": "4e94c3b222926f30",
    "Recipients": "c78a0bfb9b2fd314",
    "Redelivery": "034b8f543e8f92bd",
    "Refusal": "9dd69f4a274a1749",
    "Release": "c21fe665b19d01f5",
    "Scheduled": "cb437f0ace345151",
    "Sequence": "9a6b831ee08736d3",
    "SourceStart": "7ac95bf8c4b929f8",
    "Stamp": "695a7e9b79f2a6fb",
    "Subscriber": "06b2ecd782462777",
    "Subscription": "b41cde5a0673f4a2",
    "Suspension": "bb468ef7925aa5fe",
    "Takeovers": "56d2c222b001ad4b",
    "Tally": "47b87bb239320331",
    "Turn": "cea84e841bd823c9",
    "Upkeep": "91d9c81c9b640e75",
    "Welcome": "00a11dc13edc42ea",
}


def test_every_schema_is_pinned_and_none_is_gone():
    assert schema_names() == sorted(RELEASED)


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_schema_has_not_changed(name):
    assert fingerprint(name).hex() == RELEASED[name]
    assert Schema(name).header.hex() == "c301" + RELEASED[name]


def test_the_reference_fingerprint_is_avros():
    assert int.from_bytes(crc_64_avro(b'"null"'), "little") == 7195948357588979594
