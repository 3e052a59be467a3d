"""The fines example, and a second version of it in which two states have other names."""

from pathlib import Path

from stateflows_es._fines import app as first

from stateflows_es import App

RENAMED = {"Sent": "Posted", "InCollection": "WithCollector"}


def _second_version():
    source = Path(first.__file__).read_text().partition("app = App(")[0]
    source = source.replace('StateMachine("Fine",', 'StateMachine("Fine", version=2,')
    for old, new in RENAMED.items():
        source = source.replace(f'state("{old}")', f'state("{new}")')
    second = {"__name__": __name__}
    exec(source, second)
    second["fine"].migrate(
        first.fine, states={first.sent: second["sent"], first.in_collection: second["in_collection"]}
    )
    return second["fine"]


fine = _second_version()
old, both, new = first.app, App("fines", [first.fine, fine]), App("fines", [fine])
