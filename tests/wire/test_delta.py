"""A change rebuilds the new value from the old one, and costs about what changed."""

import json
from random import Random
from zlib import crc32

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stateflows_es.wire.delta import WrongBase, apply_patch, change_between
from tests.wire.support import read_avro

noise = st.builds(lambda seed, size: Random(seed).randbytes(size), st.integers(0, 9), st.integers(0, 5000))
repeats = st.builds(bytes.__mul__, st.binary(min_size=1, max_size=30), st.integers(0, 300))
values = st.lists(noise | repeats, min_size=1, max_size=3).map(b"".join)
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 100), st.binary(max_size=40)), max_size=8)


def after(old, change):
    return apply_patch(old, change["value"]) if change["operation"] == "Patch" else change["value"]


@given(values, edits)
def test_an_edited_value_is_rebuilt(old, edits):
    new = old
    for share, removed, inserted in edits:
        at = int(share * len(new))
        new = new[:at] + inserted + new[at + removed :]
    change = change_between("instance/a", old, new)
    assert after(old, change) == new
    assert len(change["value"]) <= len(new)


@given(values, values)
def test_any_value_is_rebuilt_from_any_other(old, new):
    assert after(old, change_between("instance/a", old, new)) == new


def test_a_value_that_differs_all_over_is_rebuilt():
    old = Random(1).randbytes(200_000)
    new = bytearray(old)
    new[::100] = bytes(2000)
    assert after(old, change_between("instance/a", old, bytes(new))) == new


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (None, b"x" * 1000, ("Put", b"x" * 1000, 0)),
        (b"abc", b"abd", ("Put", b"abd", 3)),
        (b"abc", b"", ("Put", b"", 3)),
        (b"abc", None, ("Delete", b"", 3)),
    ],
    ids=["new", "small", "emptied", "deleted"],
)
def test_what_is_not_patched(old, new, expected):
    change = change_between("instance/a", old, new)
    assert (change["record"], change["operation"], change["value"], change["was"]) == ("instance/a", *expected)


@pytest.mark.parametrize("row", [0, 1, 1249, 1250, 2499])
@pytest.mark.parametrize("distinct", [True, False], ids=["distinct rows", "identical rows"])
@pytest.mark.parametrize("note", ["", "changed", "a good deal longer than before"])
def test_one_field_of_100_kb_costs_about_one_field(row, distinct, note):
    rows = [{"sku": 10_000 + number * distinct, "note": "as ordered"} for number in range(2500)]
    old = json.dumps({"revision": 9, "rows": rows, "end": "x" * 5000}).encode()
    rows[row]["note"] = note
    new = json.dumps({"revision": 10, "rows": rows, "end": "x" * 5000}).encode()
    change = change_between("instance/a", old, new)
    assert len(old) > 100_000
    assert len(change["value"]) < 150
    assert after(old, change) == new


def test_a_patch_is_splices_of_the_old_value():
    old = Random(1).randbytes(1000)
    patch = change_between("instance/a", old, old[:500] + b"new" + old[510:])["value"]
    assert read_avro("Patch", patch) == {
        "base_crc": crc32(old),
        "splices": [{"start": 500, "end": 510, "insert": b"new"}],
    }


@pytest.mark.parametrize("base", [b"", b"a" * 999, b"a" * 999 + b"c", b"a" * 1000 + b"b"], ids=len)
def test_a_patch_refuses_another_base(base):
    patch = change_between("instance/a", b"a" * 1000, b"a" * 1000 + b"b")["value"]
    with pytest.raises(WrongBase):
        apply_patch(base, patch)
