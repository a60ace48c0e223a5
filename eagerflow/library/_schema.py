"""An operator's schema, such as `(Tensor x, Tensor(a!) out, *, float scale=1.) -> ()`."""

from __future__ import annotations

import ast
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import device
from eagerflow._core.values.tensor import Tensor

_SCHEMA = re.compile(r"\s*(?P<name>[\w:.]*)\((?P<arguments>.*?)\)\s*->\s*(?P<returns>.+?)\s*", re.DOTALL)
_ITEM = re.compile(r"""(?:\([^)]*\)|\[[^\]]*\]|"[^"]*"|'[^']*'|[^,])+""")
_ARGUMENT = re.compile(
    r"(?P<kind>\w+)(?P<before>[?\[\]\d]*)(?:\((?P<alias>[^)]*)\))?(?P<after>[?\[\]\d]*)"
    r"(?:\s+(?P<name>\w+))?\s*(?:=\s*(?P<default>.+))?"
)
_KINDS: dict[Any, str] = {
    Tensor: "Tensor", int: "SymInt", float: "float", bool: "bool", str: "str", dtypes.dtype: "ScalarType",
    device: "Device",
}  # fmt: skip


class Argument(NamedTuple):
    name: str
    kind: str  # as in "Tensor?[]", without the note on aliasing
    written: bool
    keyword_only: bool
    default: Any

    def tidied(self, operator: str, value: Any) -> Any:
        """The value as a kernel gets it: sequences are lists, and an int given for a float is a float."""
        try:
            return _tidied(self.kind, value)
        except TypeError:
            raise RuntimeError(
                f"{operator}: expected a value of type {self.kind} for argument '{self.name}', "
                f"got {type(value).__name__}"
            ) from None


def _tidied(kind: str, value: Any) -> Any:
    if kind.endswith("?"):
        return None if value is None else _tidied(kind[:-1], value)
    if kind.endswith("]"):
        inner, _, length = kind[:-1].rpartition("[")
        values = [value] * int(length) if length and isinstance(value, (int, float)) else value
        if not isinstance(values, (list, tuple)):
            raise TypeError
        return [_tidied(inner, each) for each in values]
    if kind == "Tensor" and not isinstance(value, Tensor):
        raise TypeError
    if kind in ("int", "SymInt", "float"):
        number = getattr(value, "__float__" if kind == "float" else "__index__", None)
        if number is None:
            raise TypeError
        return number()
    return device(value) if kind == "Device" else value


def _default(text: str | None, kind: str) -> Any:
    if text is None:
        return inspect.Parameter.empty
    if kind.startswith("ScalarType") and text != "None":
        return getattr(dtypes, {"float": "float32", "long": "int64", "bool": "bool_"}.get(text, text))
    return ast.literal_eval(text)


class Schema:
    def __init__(self, text: str) -> None:
        if (match := _SCHEMA.fullmatch(text)) is None:
            raise ValueError(f"expected a schema such as 'name(Tensor x, int n=1) -> Tensor', got {text!r}")
        self.name, self.text = match["name"], text.strip().removeprefix(match["name"])
        self.returns_nothing = match["returns"] == "()"
        self.arguments: list[Argument] = []
        keyword_only = False
        for item in map(str.strip, _ITEM.findall(match["arguments"].strip())):
            if item == "*":
                keyword_only = True
                continue
            if (found := _ARGUMENT.fullmatch(item)) is None or not found["name"]:
                raise ValueError(f"expected a type and a name, got {item!r} in the schema {text!r}")
            kind, written = found["kind"] + found["before"] + found["after"], "!" in (found["alias"] or "")
            default = _default(found["default"], kind)
            self.arguments.append(Argument(found["name"], kind, written, keyword_only, default))

    def bind(self, operator: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """All positional arguments and all keyword-only ones, with their defaults."""
        positional = [each.name for each in self.arguments if not each.keyword_only]
        given = dict(zip(positional, args)) | kwargs
        if len(given) != len(args) + len(kwargs) or given.keys() - {each.name for each in self.arguments}:
            raise RuntimeError(
                f"{operator}: expected {self.text}, got {len(args)} arguments and the keywords {list(kwargs)}"
            )
        values = {}
        for each in self.arguments:
            if (value := given.get(each.name, each.default)) is inspect.Parameter.empty:
                raise RuntimeError(f"{operator}: argument '{each.name}' is missing; expected {self.text}")
            values[each.name] = each.tidied(operator, value)
        return tuple(map(values.pop, positional)), values


def _kind_of(annotation: Any) -> str:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        others = [each for each in members if each is not type(None)]
        optional = "?" * (len(others) < len(members))
        if len(others) == 1:
            return _kind_of(others[0]) + optional
        if {int, float} <= set(others) <= {int, float, bool, complex}:
            return "Scalar" + optional
    elif origin in (list, Sequence) and members:
        return _kind_of(members[0]) + "[]"
    elif annotation in _KINDS:
        return _KINDS[annotation]
    raise ValueError(
        f"infer_schema: expected tensors, numbers, strings, dtypes, devices or their lists, got {annotation}"
    )


def _spelled(default: Any) -> str:
    if isinstance(default, dtypes.dtype):
        return str(default).rpartition(".")[2]
    return f'"{default}"' if isinstance(default, (str, device)) else str(default)


def infer_schema(
    prototype_function: Callable[..., Any],
    /,
    *,
    mutates_args: str | Iterable[str],
    op_name: str | None = None,
) -> str:
    """The schema of a function with type annotations. `mutates_args="unknown"` means every tensor."""
    hints, parameters = (
        typing.get_type_hints(prototype_function),
        inspect.signature(prototype_function).parameters,
    )
    if missing := [name for name in (*parameters, "return") if name not in hints]:
        raise ValueError(f"infer_schema: {', '.join(missing)} must have a type annotation")
    kinds = {name: _kind_of(hints[name]) for name in parameters}
    tensors = {name for name, kind in kinds.items() if kind.startswith("Tensor")}
    written = tensors if mutates_args == "unknown" else set(mutates_args)
    if (isinstance(mutates_args, str) and mutates_args != "unknown") or not written <= tensors:
        raise ValueError(
            f"infer_schema: mutates_args must list some of {sorted(tensors)}, got {mutates_args!r}"
        )
    items = []
    for index, (name, parameter) in enumerate(parameters.items()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ValueError(f"infer_schema: expected named parameters, got {parameter}; take a list")
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in items:
            items.append("*")
        kind = kinds[name].replace("Tensor", f"Tensor(a{index}!)") if name in written else kinds[name]
        default = "" if parameter.default is parameter.empty else f"={_spelled(parameter.default)}"
        items.append(f"{kind} {name}{default}")
    result = hints["return"]
    if result is type(None) or typing.get_origin(result) is tuple:
        returns = f"({', '.join(map(_kind_of, typing.get_args(result)))})"
    else:
        returns = _kind_of(result)
    return f"{op_name or ''}({', '.join(items)}) -> {returns}"
