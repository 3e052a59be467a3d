"""Behavior keys have one canonical spelling, whoever wrote them."""

import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import Key, Target, canonical, class_key, class_of, instance_key

ORDERS = "host/StateMachine/Order/"
UNRESERVED = (string.ascii_letters + string.digits + "-._~").encode()


def spell(part, plain=UNRESERVED, escape="%{:02X}"):
    return "".join(chr(byte) if byte in plain else escape.format(byte) for byte in part.encode())


@pytest.mark.parametrize(
    ("instance", "spelling"),
    [
        ("42", "42"),
        ("a/b", "a%2Fb"),
        ("A-z._~", "A-z._~"),
        ("a b", "a%20b"),
        ("a|b", "a%7Cb"),
        ("100%", "100%25"),
        ("%2F", "%252F"),
        ("Zoë", "Zo%C3%AB"),
        ("٤٢", "%D9%A4%D9%A2"),
        ("42\n", "42%0A"),
        ("", ""),
    ],
)
def test_b_3_all_but_unreserved_characters_are_encoded(instance, spelling):
    assert instance_key("StateMachine/Order", instance) == ORDERS + spelling
    assert Key.parse(ORDERS + spelling) == ("host", "StateMachine", "Order", instance)


@pytest.mark.parametrize("spelling", ["Zo%C3%AB", "Zo%c3%ab", "Zoë", "%5A%6f%C3%ab"])
def test_b_3_equivalent_encodings_are_one_instance(spelling):
    assert canonical(ORDERS + spelling) == ORDERS + "Zo%C3%AB"
    assert Target(ORDERS + spelling) == Target(ORDERS + "Zo%C3%AB")


def test_b_3_a_plus_is_a_plus_and_not_a_space():
    assert Key.parse(ORDERS + "a+b").instance == "a+b"
    assert canonical(ORDERS + "a+b") == ORDERS + "a%2Bb"
    assert canonical(ORDERS + "a b") == ORDERS + "a%20b"


def test_b_3_a_trailing_line_break_is_part_of_the_instance():
    assert canonical(ORDERS + "42\n") == ORDERS + "42%0A"


@given(st.tuples(st.text(min_size=1), st.text(min_size=1), st.text(min_size=1), st.text()))
def test_b_3_any_parts_survive_any_spelling(parts):
    expected = "/".join(map(spell, parts))
    all_escaped = "/".join(spell(part, b"", "%{:02x}") for part in parts)
    least_escaped = "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)
    assert str(Key(*parts)) == expected
    for spelling in expected, all_escaped, least_escaped:
        assert Key.parse(spelling) == parts
        assert canonical(spelling) == expected


def test_b_3_the_class_is_the_kind_and_the_name():
    key = instance_key(class_key("StateMachine", "Sales/Order"), "a/b")
    assert key == "host/StateMachine/Sales%2FOrder/a%2Fb"
    assert class_of(key) == "StateMachine/Sales%2FOrder"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a behavior key"),
        ("42", "not a behavior key"),
        ("StateMachine/Order/42", "not a behavior key"),
        (ORDERS + "a/b", "%2F"),
        ("/StateMachine/Order/42", "not a behavior key"),
        ("host//Order/42", "not a behavior key"),
        ("host/StateMachine//42", "not a behavior key"),
        (ORDERS + "%", "%25"),
        (ORDERS + "%4", "%25"),
        (ORDERS + "%zz", "%25"),
        (ORDERS + "%FF", "not UTF-8"),
        (ORDERS + "%ED%A0%80", "not UTF-8"),
    ],
)
def test_b_3_a_malformed_key_is_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        canonical(text)


@pytest.mark.parametrize(
    "build",
    [
        lambda text: canonical(ORDERS + text),
        lambda text: instance_key("StateMachine/Order", text),
        lambda text: class_key("StateMachine", text),
        lambda text: str(Key("host", "StateMachine", "Order", text)),
    ],
)
def test_b_3_a_lone_surrogate_is_refused_in_a_printable_message(build):
    with pytest.raises(UsageError, match="not UTF-8") as refusal:
        build("a\ud800")
    assert str(refusal.value).isprintable()


def test_b_3_the_limit_is_on_the_canonical_spelling():
    room = 4096 - len(ORDERS)
    longest = ORDERS + "a" * room
    assert canonical(longest) == canonical(ORDERS + "%61" * room) == longest
    assert instance_key("StateMachine/Order", "a" * room) == longest
    for instance in "a" * (room + 1), "ë" * (room // 6 + 1), "a" * 100_000:
        with pytest.raises(UsageError, match="limit of 4096 bytes"):
            canonical(ORDERS + instance)
        with pytest.raises(UsageError, match="limit of 4096 bytes"):
            instance_key("StateMachine/Order", instance)
