"""An app: behaviors that share topics and workers."""

from collections.abc import Iterable

from stateflows_es.behaviors.behavior import Behavior, Engine
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import MAX_NAME_LENGTH
from stateflows_es.model.topics import PREFIX_RULE, is_prefix


class App:
    """Checks its behaviors, and raises one `DefinitionError` that lists everything wrong with them."""

    def __init__(self, name: str, behaviors: Iterable[Behavior]) -> None:
        self.name = name
        if isinstance(behaviors, Behavior):
            raise DefinitionError(f"App takes a list of behaviors: write App({name!r}, [...])")
        behaviors = list(behaviors)
        if mistakes := _find_mistakes(name, behaviors):
            raise DefinitionError("\n  ".join([f"the app {name!r} cannot run:", *mistakes]))
        engines: dict[str, dict[int, Engine]] = {}
        for behavior in behaviors:
            engines.setdefault(behavior._class_key, {})[behavior.version] = behavior._compile()
        self._pipelines = {class_key: Pipeline(versions) for class_key, versions in engines.items()}

    def __repr__(self) -> str:
        return f"<App {self.name}>"


def _find_mistakes(name: str, behaviors: list[Behavior]) -> list[str]:
    mistakes = [] if is_prefix(name) else [f"its name is the prefix of its topics, so it must be {PREFIX_RULE}"]
    seen = set()
    for behavior in behaviors:
        if not isinstance(behavior, Behavior):
            mistakes.append(f"{behavior!r} is not a behavior")
            continue
        if not isinstance(behavior.name, str) or not 0 < len(behavior.name) <= MAX_NAME_LENGTH:
            mistakes.append(f"{behavior._site}: a behavior's name is text of 1 to {MAX_NAME_LENGTH} characters")
        if type(behavior.version) is not int or not 0 < behavior.version < 2**31:
            mistakes.append(f"{behavior._site}: version= takes a whole number from 1 up")
        if (identity := (behavior.kind, behavior.name, behavior.version)) in seen:
            mistakes.append(f"{behavior._site}: version {behavior.version} of {behavior.name} is given twice")
        seen.add(identity)
        mistakes += behavior._mistakes()
    return mistakes
