"""Finds definitions in the package's text.

Nothing is imported, so it sees names under `TYPE_CHECKING` and `stateflows_es.faust`, and no dependency shows through.
"""

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

PACKAGE = "stateflows_es"
ROOT = Path(__file__).parents[2]

Function = ast.FunctionDef | ast.AsyncFunctionDef

_parse = cache(ast.parse)


class Found(NamedTuple):
    module: str
    node: ast.AST
    """A class, a function, or the value that a name is given."""


def text_of(module: str) -> str:
    path = ROOT.joinpath(*module.split("."))
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()


class Source:
    def __init__(self, read: Callable[[str], str] = text_of) -> None:
        self.tree = cache(lambda module: _parse(read(module)))
        self.names = cache(lambda module: dict(_bindings(self.tree(module).body)))

    def find(self, module: str, expression: ast.AST) -> Found | None:
        """What a name, or the head of a subscript, stands for. None if that is not ours."""
        if isinstance(expression, ast.Subscript):
            return self.find(module, expression.value)
        if not isinstance(expression, ast.Name):
            return None
        match self.names(module).get(expression.id):
            case ast.ImportFrom(origin, [alias]) if origin and origin.partition(".")[0] == PACKAGE:
                return self.find(origin, ast.Name(alias.name))
            case None | ast.Import() | ast.ImportFrom():
                return None
            case node:
                return Found(module, node)

    def parts(self, module: str, annotation: ast.AST | None, aliases: tuple[Found, ...] = ()) -> Iterator[Found]:
        """The classes of ours and the `Literal`s in an annotation, through quotes and aliases."""
        match annotation:
            case ast.Subscript(ast.Name("Literal")):
                yield Found(module, annotation)
            case ast.Constant(str(quoted)):
                yield from self.parts(module, ast.parse(quoted, mode="eval").body, aliases)
            case ast.Name() if (found := self.find(module, annotation)) and found not in aliases:
                if isinstance(found.node, ast.ClassDef):
                    yield found
                elif isinstance(found.node, ast.expr):
                    yield from self.parts(*found, (*aliases, found))
            case ast.Subscript() | ast.BinOp() | ast.Tuple() | ast.List():
                for child in ast.iter_child_nodes(annotation):
                    yield from self.parts(module, child, aliases)


def _bindings(statements: Iterable[ast.stmt]) -> Iterator[tuple[str, ast.AST]]:
    for statement in statements:
        match statement:
            case ast.ClassDef(name) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                yield name, statement
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value:
                yield name, value
            case ast.ImportFrom(origin, aliases):
                yield from ((each.asname or each.name, ast.ImportFrom(origin, [each], 0)) for each in aliases)
            case ast.Import(aliases):
                yield from ((each.asname or each.name.partition(".")[0], statement) for each in aliases)
            case ast.If() | ast.Try():
                yield from _bindings([*statement.body, *statement.orelse])
