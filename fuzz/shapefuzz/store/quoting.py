"""Puts a check's own functions and values into repro.py, so that the script cannot drift from the check."""

import ast
import dataclasses
import importlib
import inspect
import pprint
import textwrap
from collections.abc import Callable
from typing import Any

_LINE = 110


def source(names: str) -> str:
    """Functions of `checks`, named as module.function, after the functions and the numbers that they use."""
    parts: dict[str, str] = {}
    for name in names.split():
        module, function = name.split(".")
        _quote(getattr(importlib.import_module(f"shapefuzz.checks.{module}"), function), parts)
    return "\n\n\n".join(parts.values())


def _quote(function: Callable[..., Any], parts: dict[str, str]) -> None:
    tree = ast.parse(inspect.getsource(function))
    for node in ast.walk(tree):  # the script cannot import our types
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    for name in (node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id not in parts):
        if inspect.isfunction(used := function.__globals__.get(name)):
            _quote(used, parts)
        elif isinstance(used, int | float):
            parts[name] = f"{name} = {used!r}"
    parts[function.__name__] = ast.unparse(tree)


def namespace(value: Any) -> str:
    """A dataclass of plain data, as an expression inside a function."""
    fields = pprint.pformat(dataclasses.asdict(value), width=_LINE, compact=True, sort_dicts=False)
    ascii_only = fields.encode("ascii", "backslashreplace").decode()
    return f"SimpleNamespace(**{textwrap.indent(ascii_only, ' ' * 8).lstrip()})"
