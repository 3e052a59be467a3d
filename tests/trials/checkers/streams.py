"""Each grain that a mill has accepted becomes flour once, or is a dead letter for a cause that it had."""

from collections import defaultdict

from msgspec import json

from tests.trials.checkers.comparing import differences
from tests.trials.checkers.evidence import Violation
from tests.trials.checkers.sends import sends_of
from tests.trials.workload.chain import next_head

DROPPED = "stateflows.DroppedTokens"


def check(history):
    dropped = defaultdict(list)
    for key, headers, value in history.letters:
        if headers.get("ce_type") == DROPPED:
            for token in json.decode(value)["tokens"]:
                grain, error = token["data"], headers["dl_error"]
                dropped[key].append(grain["tag"])
                if "still running after its deadline" not in error and not (grain["is_bad"] and "told to" in error):
                    yield Violation("wrong verdict", f"{key} dropped the grain {grain['tag']}: {error}")
    for key in sorted(dropped.keys() | dict(history.instances_of("Mill")).keys()):
        yield from _check_mill(key, history.turns.get(key, []), dropped[key])


def _check_mill(key, turns, dropped):
    grains = [token["data"] for turn in turns if turn.status == "Accepted" for token in turn.data["tokens"]]
    flours = [flour for turn in turns for flour in turn.publications("Flour")]
    ground = [flour["tag"] for flour in flours]
    yield from differences(f"of {key}, the fate of the grain", [grain["tag"] for grain in grains], ground + dropped)

    is_ground = set(ground).__contains__
    witnessed = [grain for grain in grains if grain["witness"] and is_ground(grain["tag"])]
    due = [(grain["witness"], "Inscribe", f"{grain['tag']}/a") for grain in witnessed]
    yield from differences(f"of {key}, the send", due, [send for turn in turns for send in sends_of(turn)])
    failures = sum(len(turn.publications("ActivityStreamFailure")) for turn in turns)
    if failures != len(dropped):
        yield Violation("lost", f"{key} dropped {len(dropped)} grains, and published {failures} failures")

    heads = [""]
    for flour in sorted(flours, key=lambda flour: flour["number"]):
        heads.append(next_head(heads[-1], flour["tag"], flour["salt"]))
        if flour["head"] != heads[-1]:
            yield Violation("forked", f"the flour {flour} of {key} does not follow from the flour before it")
            return
    if turns and turns[-1].after.data.get("head", "") != heads[-1]:
        yield Violation("forked", f"the data of {key} is not that of its last flour")
