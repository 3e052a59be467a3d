"""Lists the exported names, and the members of every class that their annotations lead to.

Of a type, only a `Literal`'s values are shown: the rest is full of internal aliases, and mypy checks the guides.
"""

import ast
from collections.abc import Iterator

from tests.surface.source import PACKAGE, Found, Function, Source

MODULES = [PACKAGE, *(f"{PACKAGE}.{name}" for name in ("faust", "http", "replay", "scxml", "testing"))]

_NEVER_CONSTRUCTED = {"Context", "Instance", "Node", "Refused", "Scope", "State"}
"""They are exported for annotations and `except`, so their constructors are ours to change."""
_DEFAULTS_KEPT_IN = {
    "Action": "behaviors.actions.engine:Script",
    "Activity": "behaviors.activities.graph:Graph",
    "Entity": "behaviors.entities.blueprint:Blueprint",
    "StateMachine": "behaviors.machines.blueprint:Blueprint",
}
"""A `TypedDict` of options has no defaults. A constructor passes them on to this record, or to the policy."""
_POLICY, _MARKERS = "behaviors.policy:Policy", "model.events:Markers"
_SPECIAL = {f"__{name}__" for name in ("init", "init_subclass", "call", "getitem", "aenter", "aiter", "iter", "enter")}
_SILENT_BASES = {"ABC", "Generic", "Struct"}
_SHOWN_DECORATORS = ("overload", "classmethod", "staticmethod")


class Names:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._exports = {module: dict(self._exports_of(module)) for module in MODULES}
        self._exported = {found for exports in self._exports.values() for found in exports.values()}
        self._reached: set[Found] = set()

    def sections(self) -> Iterator[tuple[str, list[str]]]:
        for module, exports in self._exports.items():
            listed = ast.literal_eval(self._source.names(module)["__all__"])
            lines = [f"{name} is public, but not in __all__" for name in exports if name not in listed]
            for name in sorted(listed):
                lines += self._describe(name, exports[name]) if name in exports else [f"{name} is missing"]
            yield module, lines
        handed: dict[Found, list[str]] = {}
        while waiting := self._reached - self._exported - handed.keys():
            handed |= {found: self._describe(found.node.name, found) for found in waiting}
        yield "Handed out, but not exported", [line for lines in sorted(handed.values()) for line in lines]

    def _exports_of(self, module: str) -> Iterator[tuple[str, Found]]:
        for name, node in self._source.names(module).items():
            if not name.startswith("_"):
                yield name, self._source.find(module, ast.Name(name)) or Found(module, node)

    def _describe(self, name: str, found: Found) -> list[str]:
        module, node = found
        if isinstance(node, Function):
            place = module, self._source.tree(module).body, node.name
            return [*self._functions(*place), *(f"{name}(**{line})" for line in self._options(*place, ()))]
        if not isinstance(node, ast.ClassDef):
            return [name]
        fields, methods = self._members(found)
        if found not in self._exported or name in _NEVER_CONSTRUCTED:
            methods.pop("__init__", None)
        members = [self._field(key, *field) for key, field in fields.items()]
        for key in sorted(methods):
            holders = (_DEFAULTS_KEPT_IN[name], _POLICY) if key == "__init__" and name in _DEFAULTS_KEPT_IN else ()
            members += self._functions(*methods[key], key)
            members += (f"{key}(**{line})" for line in self._options(*methods[key], key, holders))
        if name == "Event":
            members += (
                f"__init_subclass__(**{self._field(key, *it)})" for key, it in self._fields_in(_MARKERS).items()
            )
        traits = [*self._bases(found), *map(ast.unparse, node.keywords), *_dataclass_traits(node)]
        head = f"class {name}{self._type_parameters(found)}" + f"({', '.join(traits)})" * bool(traits)
        return [head, *(f"    {name}.{line}" for line in members)]

    def _bases(self, found: Found) -> Iterator[str]:
        """An internal base is passed over: its members are shown as the class's own."""
        for base in found.node.bases:
            ours, name = self._source.find(found.module, base), ast.unparse(base).partition("[")[0]
            if ours and ours not in self._exported:
                yield from self._bases(ours)
            elif name.rpartition(".")[2] not in _SILENT_BASES:
                yield name

    def _type_parameters(self, found: Found) -> str:
        """Their number is what a user's annotations depend on."""
        names = [each for base in found.node.bases for each in ast.walk(base) if isinstance(each, ast.Name)]
        values = filter(None, {self._source.find(found.module, name) for name in names})
        count = sum(isinstance(each.node, ast.Call) for each in values)  # of TypeVar
        return f"[{', '.join('_' * count)}]" * bool(count)

    def _members(self, found: Found) -> tuple[dict[str, tuple], dict[str, tuple]]:
        """Fields keep their order, which is that of a dataclass's arguments."""
        module, node = found
        fields, methods = {}, {}
        for base in reversed(node.bases):
            if (ours := self._source.find(module, base)) and ours not in self._exported:
                inherited_fields, inherited_methods = self._members(ours)
                fields, methods = fields | inherited_fields, methods | inherited_methods
        for statement in node.body:
            match statement:
                case ast.AnnAssign(ast.Name(name), annotation, value):
                    fields[name] = module, annotation, value
                case ast.Assign([ast.Name(name)], value) if name != "model_config":
                    fields[name] = module, None, value
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                    methods[name] = module, node.body
        for name, annotation in sorted(_set_on_self(node), key=lambda each: each[0]):
            fields.setdefault(name, (module, annotation, None))
        return (
            {name: field for name, field in fields.items() if not name.startswith("_")},
            {name: method for name, method in methods.items() if not name.startswith("_") or name in _SPECIAL},
        )

    def _field(self, name: str, module: str, annotation: ast.expr | None, default: ast.expr | None) -> str:
        choices = []
        for part in self._source.parts(module, annotation):
            if isinstance(part.node, ast.Subscript):
                choices += ast.unparse(part.node.slice).strip("()").split(", ")
            else:
                self._reach(part)
        shown = name + f": {' | '.join(choices)}" * bool(choices)
        return f"{shown}={value}" if default and (value := self._value(module, default)) else shown

    def _reach(self, found: Found) -> None:
        if not {"Protocol", "TypedDict"} & set(self._bases(found)):  # These describe what a user passes in.
            self._reached.add(found)

    def _value(self, module: str, value: ast.expr) -> str:
        match value:
            case ast.Call(ast.Name("field" | "Field"), [], keywords):
                given = {each.arg: self._value(module, each.value) for each in keywords}
                return f"{given['default_factory']}()" if "default_factory" in given else given.get("default", "")
            case ast.Tuple([only]):
                return f"({self._value(module, only)},)"
            case ast.Name() if (found := self._source.find(module, value)) and isinstance(found.node, ast.expr):
                return self._value(*found)
        return ast.unparse(value)

    def _functions(self, module: str, body: list[ast.stmt], name: str) -> list[str]:
        """With its overloads, where they take other arguments."""
        lines: dict[str, str] = {}
        for node in body:
            if isinstance(node, Function) and node.name == name:
                self._field("", module, node.returns, None)
                decorators = [ast.unparse(each) for each in node.decorator_list]
                if {"property", "cached_property"} & set(decorators):
                    lines[name] = name
                elif f"{name}.setter" in decorators:
                    lines[name] = f"{name}  # settable"
                else:
                    call = f"{name}({', '.join(self._parameters(module, node.args))})"
                    notes = ["async"] * isinstance(node, ast.AsyncFunctionDef)
                    notes += [each for each in _SHOWN_DECORATORS if each in decorators]
                    lines[call] = call + f"  # {', '.join(notes)}" * bool(notes)
        return list(lines.values())

    def _parameters(self, module: str, given: ast.arguments) -> Iterator[str]:
        def show(parameter: ast.arg, default: ast.expr | None = None) -> str:
            return self._field(parameter.arg, module, parameter.annotation, default)

        positional = [*given.posonlyargs, *given.args]
        defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
        for parameter, default in zip(positional, defaults, strict=True):
            if parameter.arg not in ("self", "cls"):
                yield show(parameter, default)
            if [parameter] == given.posonlyargs[-1:]:
                yield "/"
        if given.vararg or given.kwonlyargs:
            yield "*" + (show(given.vararg) if given.vararg else "")
        yield from sorted(map(show, given.kwonlyargs, given.kw_defaults))
        if given.kwarg:
            yield "**"

    def _options(self, module: str, body: list[ast.stmt], name: str, holders: tuple[str, ...]) -> list[str]:
        """What a function takes as `**options: Unpack[...]`, in any of its overloads."""
        defaults = {key: field for holder in holders for key, field in self._fields_in(holder).items() if field[2]}
        lines = set()
        for node in body:
            match node:
                case ast.FunctionDef(own, given) | ast.AsyncFunctionDef(own, given) if own == name and given.kwarg:
                    options = self._source.find(module, getattr(given.kwarg.annotation, "slice", given.kwarg))
                    for key, field in self._members(options)[0].items() if options else ():
                        default = f"={self._value(defaults[key][0], defaults[key][2])}" if key in defaults else ""
                        lines.add(self._field(key, *field) + default)
        return sorted(lines)

    def _fields_in(self, reference: str) -> dict[str, tuple]:
        module, _, name = reference.partition(":")
        found = self._source.find(f"{PACKAGE}.{module}", ast.Name(name))
        assert found, f"{reference} has moved, so this listing must follow"
        return self._members(found)[0]


def _set_on_self(node: ast.ClassDef) -> Iterator[tuple[str, ast.expr | None]]:
    annotations = {each.target: each.annotation for each in ast.walk(node) if isinstance(each, ast.AnnAssign)}
    for each in ast.walk(node):
        match each:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name, annotations.get(each)


def _dataclass_traits(node: ast.ClassDef) -> Iterator[str]:
    for text in map(ast.unparse, node.decorator_list):
        if text.startswith("dataclass"):
            yield from ("dataclass", *(trait for trait in ("frozen", "kw_only") if f"{trait}=True" in text))
