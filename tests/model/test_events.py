"""Event types, and the markers that are checked when their class is defined."""

from datetime import timedelta
from typing import Any

import pytest
from pydantic import ValidationError

from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import BUILT_INS, Event, Markers, Request, defined_as, response_type


class Quote(Event, name="price.quoted", retain=True, ttl=timedelta(minutes=1), deduplicate=False):
    cents: int


def test_an_unmarked_event_is_named_after_its_class():
    class Plain(Event):
        pass

    assert Plain.__markers__ == Markers("Plain", retain=False, ttl=None, implicit_initialization=True, deduplicate=True)


def test_a_subclass_inherits_every_marker_but_the_name():
    class Offer(Quote, retain=False):
        pass

    assert Offer.__markers__ == Markers("Offer", retain=False, ttl=timedelta(minutes=1), deduplicate=False)
    assert Quote.__markers__ == Markers("price.quoted", retain=True, ttl=timedelta(minutes=1), deduplicate=False)


@pytest.mark.parametrize(
    ("markers", "cause"),
    [
        ({"retian": True}, "retian= is not a marker; there are name, retain"),
        ({"retain": "yes"}, "retain= must be True or False"),
        ({"deduplicate": 0}, "deduplicate= must be True or False"),
        ({"implicit_initialization": None}, "implicit_initialization= must be True or False"),
        ({"ttl": 60}, "ttl= must be a positive timedelta"),
        ({"ttl": timedelta(0)}, "ttl= must be a positive timedelta"),
        ({"name": ""}, "name= must be"),
        ({"name": 7}, "name= must be"),
        ({"name": "x" * 1025}, "name= must be"),
        ({"name": "Pay\ud800"}, "name= must be"),
    ],
)
def test_a_wrong_marker_fails_where_the_class_is_defined(markers, cause):
    with pytest.raises(DefinitionError, match=f"Wrong: {cause}"):

        class Wrong(Event, **markers):
            pass


def test_the_shortest_ttl_does_not_become_none():
    assert [Markers(ttl=ttl).ttl_ms for ttl in (None, timedelta(microseconds=1), timedelta(seconds=2))] == [0, 1, 2000]


def test_events_are_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        Quote(cents=1).cents = 2


def test_pydantic_keywords_go_beside_markers():
    class Closed(Event, extra="forbid", retain=True):
        pass

    assert Closed.__markers__.retain
    with pytest.raises(ValidationError, match="Extra inputs"):
        Closed(other=1)


def test_a_type_is_known_by_its_name_on_the_wire():
    assert defined_as("price.quoted").__markers__.name == "price.quoted"
    assert defined_as("price.qouted") is None


def test_a_request_knows_its_response_type():
    class Prices(Request[list[int]]):
        pass

    class NetPrices(Prices):
        pass

    class Anything(Request):
        pass

    assert [response_type(request) for request in (Prices, NetPrices, Anything)] == [list[int], list[int], Any]


@pytest.mark.parametrize("name", ["StateMachineInfoRequest", "BehaviorInfoRequest", "ContextValuesRequest"])
def test_status_requests_are_never_duplicates(name):
    assert not BUILT_INS[name].__markers__.deduplicate
