"""Puts a check's own functions and values into repro.py, so that the script makes the very same comparison."""

import ast
import dataclasses
import enum
import inspect
import pprint
import textwrap
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

_LINE = 110


def source(*functions: Callable[..., Any]) -> str:
    """The text of these functions, each after the functions and the numbers that it uses."""
    parts: dict[str, str] = {}
    for function in functions:
        _quote(function, parts)
    return "\n\n\n".join(parts.values())


def _quote(function: Callable[..., Any], parts: dict[str, str]) -> None:
    """Add a function's text to `parts`, under its name, after all that it needs."""
    tree = ast.parse(inspect.getsource(function))
    for node in ast.walk(tree):  # the script cannot import our types
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    for node in ast.walk(tree):
        if not isinstance(node, ast.Name) or node.id in parts:
            continue
        used = function.__globals__.get(node.id)
        if inspect.isfunction(used):
            _quote(used, parts)
        elif isinstance(used, int | float | tuple):
            parts[node.id] = f"{node.id} = {used!r}"
    parts[function.__name__] = ast.unparse(tree)


def value(data: Any) -> str:
    """Plain data as an expression inside a function, with a SimpleNamespace for each dataclass."""
    text = pprint.pformat(_plain(data), width=_LINE, compact=True, sort_dicts=False)
    ascii_only = text.encode("ascii", "backslashreplace").decode()
    return textwrap.indent(ascii_only, " " * 8).lstrip()


class namespace(SimpleNamespace):
    """It prints as a call of its own name, and the script imports SimpleNamespace under that name."""


def _plain(data: Any) -> Any:
    """The same data, made only of what prints as a literal."""
    if isinstance(data, namespace):
        return namespace(**_plain(vars(data)))
    if dataclasses.is_dataclass(data):
        return namespace(**{field.name: _plain(getattr(data, field.name)) for field in dataclasses.fields(data)})
    if isinstance(data, Mapping):
        return {key: _plain(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [_plain(item) for item in data]
    if isinstance(data, enum.Enum):
        return data.name
    return data.item() if isinstance(data, np.generic) else data
