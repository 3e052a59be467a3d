"""While a subscription lasts, its subscriber gets each notification once and in order."""

from collections import defaultdict

from tests.trials.checkers.comparing import differences_in_order
from tests.trials.checkers.evidence import Violation


def check(history):
    published = defaultdict(list)
    for turn in history.turns_of("Ledger"):
        published[turn.key] += [(news["tag"], news["head"]) for news in turn.publications("Linked")]
    places = {news: place for series in published.values() for place, news in enumerate(series)}
    places |= {tag: place for (tag, _), place in places.items()}
    for _, turns in history.instances_of("Follower"):
        lasting = {}
        for turn in turns:
            publisher = turn.data.get("publisher", turn.source)
            if turn.type == "Heed" and turn.is_consumed:
                lasting.setdefault(publisher, (turn, []))
            elif turn.type == "Unheed" and turn.is_consumed and publisher in lasting:
                yield from _check_span(*lasting.pop(publisher), published[publisher], places, has_ended=True)
            elif turn.type == "Linked" and publisher not in lasting:
                yield Violation("surplus", f"{turn} came with no subscription to {publisher}")
            elif turn.type == "Linked" and turn.is_consumed:
                lasting[publisher][1].append((turn.tag, turn.data["head"]))
        for publisher, (heed, heard) in lasting.items():
            yield from _check_span(heed, heard, published[publisher], places, has_ended=False)


def _check_span(heed, heard, published, places, has_ended):
    """It begins no later than the mark that its turn sent. Its end cancels what is under way."""
    mark = places.get(f"{heed.tag}/a", len(published))
    known = [places[news] for news in heard if news in places]
    end = max(known, default=-1) + 1 if has_ended else len(published)
    yield from differences_in_order(f"after {heed}, the delivery", published[min([mark, *known]) : end], heard)
