from tests.support.bank import account, door
from tests.support.cluster import headers_of, values_of
from tests.support.stage import deposit, event

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


async def test_b_30_notifications_commit_in_order_and_only_with_a_turn_that_succeeds(stage):
    await stage.produce(deposit("a", 5, id="first", traceparent=TRACE), event("a", "Fail"), deposit("a", 7))
    await stage.drain()
    records = await stage.read("notifications", "read_uncommitted")
    assert values_of(records) == [{"cents": 5, "balance": 5}, {"cents": 7, "balance": 12}]
    first, second = map(headers_of, records)
    assert records[0].key.decode() == first["ce_source"] == account["a"].key
    assert (first["ce_type"], first["ce_causationid"], first["ce_traceparent"]) == ("Deposited", "first", TRACE)
    assert (first["ce_revision"], second["ce_revision"]) == ("1", "3")
    assert first["ce_id"] != second["ce_id"]


async def test_retained_ends_with_the_latest_value_of_each_name(stage):
    await stage.produce(deposit("a", 5), event("a", "Tally"), deposit("a", 7), event("a", "Tally"))
    await stage.drain()
    latest = {record.key.decode(): record.value for record in await stage.read("retained")}
    assert latest == {f"{account['a']}|Statement": b'{"balance":12}'}


async def test_sm_7_a_move_is_announced_unless_the_machine_turns_that_off(stage):
    await stage.produce((door["front"].key, {"type": "Close"}), event("a", "Close"))
    await stage.drain()
    info = {"key": door["front"].key, "status": "Initialized", "version": 1, "states": ["Shut"], "expected_events": []}
    assert values_of(await stage.read("notifications")) == values_of(await stage.read("retained")) == [info]


async def test_any_sender_gets_a_reply_under_its_replyto(stage):
    headers = [("ce_type", b"Withdraw"), ("ce_id", b"w1"), ("ce_replyto", b"till 7")]
    await stage.produce((account["a"].key, {"cents": 5}, headers))
    await stage.drain()
    [reply] = await stage.read("replies")
    assert reply.key == b"till 7"
    assert {"ce_type": "Result", "ce_subject": account["a"].key, "ce_causationid": "w1"}.items() <= headers_of(
        reply
    ).items()
    assert values_of([reply]) == [
        {"status": "Consumed", "revision": 1, "response": -5, "errors": [], "original_status": None}
    ]
