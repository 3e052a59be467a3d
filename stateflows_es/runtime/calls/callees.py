"""Answers calls, and keeps the answers of unjoined ones so that a caller that runs again gets the first."""

import msgspec
from msgspec.structs import replace

from stateflows_es.model.calls import Call, CallAnswer, Party, Stamp
from stateflows_es.model.envelope import CALLS_ENDED, Envelope
from stateflows_es.model.outcome import Outcome, problem
from stateflows_es.model.results import reply_of
from stateflows_es.model.statuses import LEAVES_RECEIPT, Status
from stateflows_es.runtime.calls.open_calls import MAY_RETURN
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.wire import control
from stateflows_es.wire.control import CallReceipt, call_of

TABLE = "called/"

_MISMATCH = (
    "this event has made the same call before with other data, and that call stands. What a handler passes to an "
    "unjoined call must be the same whenever it runs: take it from the event, ctx.data, ctx.random or ctx.new_id()"
)


class Callees:
    def __init__(self, ledger: Ledger, receipts: Receipts, post: Post) -> None:
        self._ledger = ledger
        self._receipts = receipts
        self._post = post

    def needs_no_turn(self, envelope: Envelope, now: int) -> bool:
        """Deals with a call that has its answer already, and with the news that calls have ended."""
        if ids := envelope.marks.get(CALLS_ENDED):
            self._forget(ids.split(), envelope.data == MAY_RETURN, now)
            return True
        if (call := call_of(envelope)) is None or (first := self._first_answer(call.stamp)) is None:
            return False
        if first.stamp.digest == call.stamp.digest:
            self.tell(call.chain[-1], replace(first, stamp=call.stamp))
        else:
            self.tell(call.chain[-1], refusal(call.stamp, _MISMATCH))
        if expiry := self._expiry(call, now):
            self._ledger.upkeep(expiry)
        return True

    def answer(self, envelope: Envelope, outcome: Outcome, now: int) -> None:
        """For any event that has ended. Only a call gets an answer."""
        if (call := call_of(envelope)) is not None:
            answer = answer_of(call.stamp, outcome)
            if call.attempt is None:
                self._keep(CallReceipt(answer, outcome.status in LEAVES_RECEIPT), self._expiry(call, now))
            self.tell(call.chain[-1], answer)

    def refuse(self, caller: Party, stamp: Stamp, cause: str) -> None:
        """Makes sure that an unjoined call never runs, unless it has. It may still be waiting in a mailbox."""
        if not self.has_answered(stamp):
            self._keep(CallReceipt(answer := refusal(stamp, cause), is_final=False), [])
            self.tell(caller, answer)

    def has_answered(self, stamp: Stamp) -> bool:
        return self._first_answer(stamp) is not None

    def tell(self, caller: Party, answer: CallAnswer) -> None:
        self._post.signal(caller.key, control.encode(answer), caller.app)

    def _forget(self, ids: list[str], may_return: bool, now: int) -> None:
        """A caller that returns is to get the first answers, and to repeat the calls that failed."""
        writes: list[Write] = []
        for name in (TABLE + call_id for call_id in ids):
            if (value := self._ledger.get(name)) is not None:
                stays = may_return and control.decode(CallReceipt, value).is_final
                writes.append(self._receipts.expire_later(name, now) if stays else (name, value, None))
        if writes:
            self._ledger.upkeep(writes)

    def _first_answer(self, stamp: Stamp) -> CallAnswer | None:
        if (value := self._ledger.get(TABLE + stamp.id)) is None:
            return None
        receipt = control.decode(CallReceipt, value)
        return receipt.answer if receipt.is_final or receipt.answer.stamp.round == stamp.round else None

    def _keep(self, receipt: CallReceipt, extra: list[Write]) -> None:
        name = TABLE + receipt.answer.stamp.id
        self._ledger.upkeep([(name, self._ledger.get(name), control.encode(receipt)), *extra])

    def _expiry(self, call: Call, now: int) -> list[Write]:
        return [] if call.is_tracked else [self._receipts.expire_later(TABLE + call.stamp.id, now)]


def answer_of(stamp: Stamp, outcome: Outcome, participants: tuple[Party, ...] = ()) -> CallAnswer:
    return CallAnswer(stamp, msgspec.json.encode(reply_of(outcome)), outcome.status is Status.UNDELIVERED, participants)


def refusal(stamp: Stamp, cause: str, status: Status = Status.REJECTED) -> CallAnswer:
    return replace(answer_of(stamp, Outcome(status, 0, errors=[problem(cause)])), refused=True)
