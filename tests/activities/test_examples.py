"""The rows of the specification's table of examples that need no stream."""

from stateflows_es import Status
from tests.activities.support import TEN, Lab, Ping


async def test_example_row_1_a_decision_splits_even_from_odd():
    lab = Lab()
    decision = lab.activity.decision("Even?", int)
    lab.source().flow(int, to=decision)
    decision.flow(to=lab.node("A"), when=lambda ctx, n: n % 2 == 0)
    decision.flow(to=lab.node("B"), otherwise=True)
    assert await lab.run() == "Finalized"
    assert (lab.seen["A"], lab.seen["B"]) == ([TEN[::2]], [TEN[1::2]])


def two_sources_into(lab, node):
    lab.source("G1").flow(int, to=node)
    lab.source("G2").flow(int, to=node)
    node.flow(to=lab.node("A"))


async def test_example_row_2_a_merge_fires_its_target_for_each_source():
    lab = Lab()
    two_sources_into(lab, lab.activity.merge("Merge"))
    await lab.run()
    assert lab.seen["A"] == [TEN, TEN]


async def test_example_row_2_a_join_fires_its_target_once():
    lab = Lab()
    two_sources_into(lab, lab.activity.join("Join"))
    await lab.run()
    assert lab.seen["A"] == [TEN + TEN]


async def test_example_row_3_tokens_passed_on_by_two_branches_arrive_once():
    lab = Lab()
    source, sink = lab.source(), lab.node("A")
    for relay in lab.relay("P"), lab.relay("Q"):
        source.flow(int, to=relay)
        relay.flow(int, to=sink)
    await lab.run()
    assert lab.seen["A"] == [TEN]


async def test_example_row_4_a_weight_that_is_never_reached():
    lab = Lab()
    lab.source().flow(int, to=lab.node("A"), weight=11)
    assert await lab.run() == "Finalized"
    assert lab.order == ["G"]


async def test_example_row_5_a_store_serves_every_event():
    lab = Lab()
    store, sink = lab.activity.store("Store"), lab.node("A")
    lab.source().flow(int, to=store)
    store.flow(to=sink)
    lab.on(Ping).then(sink)
    async with lab:
        assert await lab.statuses(Ping(), Ping(), Ping()) == [Status.CONSUMED] * 3
    assert lab.seen["A"] == [TEN] * 3


async def test_example_row_6_an_accept_node_behind_initial_takes_one_event():
    lab = Lab()
    lab.activity.initial().then(lab.on(Ping))
    async with lab:
        assert await lab.statuses(Ping(), Ping()) == [Status.CONSUMED, Status.NOT_CONSUMED]


async def test_example_row_7_an_iterative_node_with_chunks_of_four():
    lab = Lab()
    each = lab.activity.iterative("Each", int, chunk_size=4)
    lab.source().flow(int, to=each)
    each.input(int).flow(to=lab.node("A", scope=each))
    await lab.run()
    assert lab.seen["A"] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
