"""Keys, envelopes and deltas: what must hold between two of them. Round trips are in tests/model and tests/wire."""

import json
from base64 import b64encode
from contextlib import suppress
from zlib import crc32

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stateflows_es.model.envelope import STANDARD_ATTRIBUTES
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import Key, Target, canonical, class_key, class_of, instance_key, relative_of
from stateflows_es.model.times import LATEST, to_seconds_text, to_text
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.delta import apply_patch, change_between
from stateflows_es.wire.incoming import decode_event, encode_event
from stateflows_es.wire.stored import decode_arrival, encode_arrival
from tests.wire.support import KEY, arrival, write_avro
from tests.wire.test_delta import after, edits, values

# Few characters, so that two different things often look alike.
tricky = st.text("/%2Ff|:1 ë", max_size=4)
names = tricky.filter(bool) | st.text(min_size=1, max_size=20)
own_headers = st.dictionaries(
    st.from_regex(r"x[a-z.-]{0,5}", fullmatch=True).filter(lambda name: name not in STANDARD_ATTRIBUTES), st.text()
)
objects = st.dictionaries(st.text(), st.none() | st.integers() | st.text() | st.lists(st.booleans()), max_size=3)


@given(st.lists(st.sampled_from(["/", "/", "a", "%", "%2F", "%41", "%c3", "%AB", "ë", " ", "\ud800"])).map("".join))
def test_any_text_is_refused_as_a_key_or_has_one_stable_spelling(tail):
    with suppress(UsageError):
        key = canonical(f"a/b/{tail}")
        assert key == canonical(key) and key.isascii() and Key.parse(key) == Key.parse(f"a/b/{tail}")


@given(st.lists(st.builds(Key, names, st.just("Entity"), names, tricky), unique=True, min_size=2))
def test_different_instances_never_share_a_key(keys):
    assert len({canonical(str(key)) for key in keys}) == len(keys)


@given(names, names, names, tricky | st.text(max_size=20))
def test_every_way_to_make_a_key_agrees(tenant, name, other, instance):
    key = Target(instance_key(class_key("Entity", name), instance)).in_tenant(tenant).key
    assert Key.parse(key) == (tenant, "Entity", name, instance)
    assert class_of(key) == class_key("Entity", name)
    assert relative_of(key, class_key("Action", other)) == str(Key(tenant, "Action", other, instance))


@given(names, objects, names, st.integers(0, LATEST), st.integers(0, 10**12), own_headers)
def test_an_event_is_the_same_in_every_mode_and_after_forwarding(type_name, data, event_id, time, ttl, headers):
    data = json.dumps(data).encode()
    attributes = headers | {"id": event_id, "time": to_text(time), "ttl": to_seconds_text(ttl)}
    everything = attributes | {"type": type_name}
    records = [
        arrival(encode_event(type_name, data, attributes)),
        arrival(everything | {"data_base64": b64encode(data).decode()}),
        arrival(data, {f"ce_{name}": text for name, text in everything.items()}),
    ]
    for record in *records, *(decode_arrival(encode_arrival(record)) for record in records):
        event = decode_event(record)
        assert (event.key, event.type, event.data, event.attributes) == (KEY, type_name, data, attributes)
        assert (event.id, event.time, event.ttl_ms) == (event_id, time, ttl)


@given(st.text("|:01", min_size=2, max_size=8))
def test_events_share_an_identity_only_if_instance_source_and_id_are_all_the_same(text):
    cuts = [(one, two) for two in range(len(text)) for one in range(two + 1)]
    events = [
        decode_event(arrival({"type": "Pay", "source": text[one:two], "id": text[two:]}, key=KEY + text[:one]))
        for one, two in cuts
    ]
    assert len({event.identity for event in events}) == len({event.derive("") for event in events}) == len(cuts)


@given(values, st.lists(edits | st.none(), max_size=6))
def test_a_chain_of_changes_rebuilds_each_value(first, history):
    value = restored = None
    for step in [], *history:
        new = None if step is None else first if value is None else value
        for share, removed, inserted in step or ():
            at = int(share * len(new))
            new = new[:at] + inserted + new[at + removed :]
        change = change_between("instance/a", value, new)
        restored = None if change["operation"] == "Delete" else after(restored, change)
        assert (restored, change["was"]) == (new, len(value or b""))
        value = new


@given(st.lists(st.tuples(st.integers(-2, 12), st.integers(-2, 12)), max_size=3))
def test_a_patch_is_applied_only_if_its_splices_are_in_order_and_inside_the_value(spans):
    old, splices = b"0123456789", [{"start": start, "end": end, "insert": b""} for start, end in spans]
    patch = write_avro("Patch", {"base_crc": crc32(old), "splices": splices})
    bounds = [0, *(bound for span in spans for bound in span), len(old)]
    if bounds == sorted(bounds):
        kept = (byte for at, byte in enumerate(old) if not any(start <= at < end for start, end in spans))
        assert apply_patch(old, patch) == bytes(kept)
    else:
        with pytest.raises(UnknownFormat, match="damaged Patch"):
            apply_patch(old, patch)
