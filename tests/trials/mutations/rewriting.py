"""Breaks a function of the product for the length of a block."""

import inspect
import textwrap
from contextlib import contextmanager
from pkgutil import resolve_name


@contextmanager
def rewritten(name, old, new):
    """Swaps the code inside the function, so that it reaches every module that has imported it."""
    function = resolve_name(f"stateflows_es.{name}")
    function = inspect.unwrap(getattr(function, "fget", function))
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1, f"{name} has changed, so this mutation must follow: it does not have {old!r} once"
    module = compile(source.replace(old, new), f"<mutated {name}>", "exec")
    [code] = [each for each in module.co_consts if getattr(each, "co_name", None) == function.__name__]
    sound, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = sound
