"""What cannot be run ends in a dead letter that names the cause, and the next event runs."""

from hashlib import sha256

from tests.support.bank import account
from tests.support.cluster import headers_of, values_of
from tests.support.stage import deposit, event

KEY = account["a"].key
MIB = 2**20

BAD_RECORDS = [
    ((KEY, b"\xff\xfe not JSON"), "Invalid", "not a JSON object"),
    ((KEY, b""), "Invalid", "not a JSON object"),
    ((KEY, b'{"type":"Deposit","data":' + b"[" * 100_000), "Invalid", "nested too deeply"),
    ((KEY, {"data": {"cents": 1}}), "Invalid", "no type"),
    ((KEY, None), "Invalid", "no value"),
    ((None, {"type": "Deposit"}), "Invalid", "no key"),
    (("a", {"type": "Deposit"}), "Invalid", "not a behavior key"),
    ((b"host/StateMachine/Account/\xff", {"type": "Deposit"}), "Invalid", "key is not UTF-8"),
    (("host/StateMachine/Acount/a", {"type": "Deposit"}), "Undelivered", "unknown behavior StateMachine/Acount"),
    (event("a", "Depossit"), "Undelivered", "unknown event type 'Depossit'"),
    (event("a", "Deposit", {"cents": "many"}), "Invalid", "cents: Input should be a valid integer"),
    (event("a", "Deposit"), "Invalid", "cents: Field required"),
    (deposit("a", 1, time="yesterday"), "Invalid", "RFC 3339"),
    (event("a", "Completion"), "Rejected", "cannot be sent"),
    (deposit("a", 1, flags="JoinTransaction"), "Rejected", "no transaction to join"),
    (deposit("b", 1, flags="NoImplicitInitialization"), "NotInitialized", "did not initialize"),
    (event("a", "Fail"), "Failed", "RuntimeError: the vault is stuck"),
    (event("a", "Fail", {"message": "m" * 900_000}), "Failed", "RuntimeError: mmm"),
    (event("a", "Shout", {"size": 2 * MIB}), "Failed", "Noise is too large"),
    (event("a", "Recite", {"size": 2 * MIB}), "Failed", "the response is too large"),
    (event("a", "Note", {"name": "n", "times": 5 * MIB}), "Failed", "journal record is too large"),
    (event("a", "Note", {"name": "n", "times": 17 * MIB}), "Failed", "state is too large"),
]


async def test_each_bad_record_is_kept_whole_with_its_cause_and_the_next_event_runs(stage):
    await stage.produce(*(record for n, (bad, _, _) in enumerate(BAD_RECORDS) for record in (bad, deposit("a", n))))
    await stage.drain()

    originals, letters = (await stage.read("events"))[::2], await stage.read("dead-letters")
    for (_, status, cause), original, letter in zip(BAD_RECORDS, originals, letters, strict=True):
        found = headers_of(letter)
        assert cause in found["dl_error"]
        assert found["dl_status"] == status
        assert (found["dl_topic"], found["dl_partition"]) == (stage.name("events"), "0")
        assert (letter.key, letter.value, int(found["dl_offset"])) == (original.key, original.value, original.offset)
    everything = list(range(len(BAD_RECORDS)))
    assert await stage.entries() == {"a": everything}
    assert [note["cents"] for note in values_of(await stage.read("notifications"))] == everything


async def test_a_dead_letter_keeps_the_original_headers(stage):
    headers = [("ce_type", b"Fail"), ("till", b"\xff7"), ("empty", None)]
    await stage.produce((KEY, b"{}", headers))
    await stage.drain()
    [letter] = await stage.read("dead-letters")
    assert list(letter.headers[:3]) == headers


async def test_an_oversized_record_is_kept_as_its_position_hash_and_first_bytes(stage):
    # Compressed, a record of any size gets past the topic's limit.
    value = b'{"type":"Note","replyto":"me","data":{"name":"n","times":1,"text":"%b"}}' % (b"x" * 6 * MIB)
    await stage.produce((KEY, value), deposit("a", 5), compression_type="gzip")
    await stage.drain()
    [letter] = await stage.read("dead-letters")
    found = headers_of(letter)
    assert "too large" in found["dl_error"]
    assert (found["dl_offset"], found["dl_sha256"], letter.value) == ("0", sha256(value).hexdigest(), value[:1024])
    assert [reply["status"] for reply in values_of(await stage.read("replies"))] == ["Invalid"]
    assert (await stage.export())["a"]["data"] == {"entries": [5], "notes": {}}


async def test_the_largest_event_is_forwarded_journaled_and_dead_lettered_whole(wide_stage):
    record = event("a", "Fail", {"message": "m", "padding": "p" * (MIB - 400)})
    for partition in range(4):
        await wide_stage.produce(record, partition=partition)
    await wide_stage.drain()
    letters = await wide_stage.read("dead-letters")
    assert [headers_of(letter)["dl_error"] for letter in letters] == 4 * ["RuntimeError: m"]
    assert values_of(letters) == 4 * [record[1]]


async def test_an_event_that_no_transition_takes_is_no_dead_letter(stage):
    await stage.produce(event("a", "Close"), deposit("a", 5, replyto="me"))
    await stage.drain()
    assert [reply["status"] for reply in values_of(await stage.read("replies"))] == ["NotConsumed"]
    assert await stage.read("dead-letters") == []


async def test_a_lowered_limit_of_a_topic_fails_the_turn_and_not_the_partition(stage):
    async with stage.worker():
        await stage.produce(event("a", "Shout", {"size": 50_000}))
        await stage.expect("notifications", 2)
        await stage.configure("notifications", max_message_bytes=10_000)
        await stage.produce(event("a", "Shout", {"size": 50_000}), deposit("a", 5))
        await stage.expect("notifications", 3)
    [letter] = await stage.read("dead-letters")
    assert "the limit is 10,000" in headers_of(letter)["dl_error"]
    assert await stage.entries() == {"a": [1_000_000, 5]}
