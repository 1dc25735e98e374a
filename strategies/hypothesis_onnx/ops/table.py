"""The table of operators, keyed by domain, name and the opset from which an entry holds."""

from collections.abc import Callable
from typing import TypeVar

from hypothesis_onnx.shapes.node import Rule

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
# An operator may mean something else in an opset that is newer than the rules.
NEWEST_OPSETS = {"": 28, ML: 5, MICROSOFT: 1}

_AnyRule = TypeVar("_AnyRule", bound=Rule)
OPERATORS: dict[tuple[str, str], dict[int, Rule]] = {}


def rule(names: str, domain: str = "", since: int = 1) -> Callable[[_AnyRule], _AnyRule]:
    """Enter a function as the size rule of these operators, whose names are parted by spaces."""

    def enter(function: _AnyRule) -> _AnyRule:
        for name in names.split():
            OPERATORS.setdefault((domain, name), {})[since] = function
        return function

    return enter


def rule_for(domain: str, name: str, opset: int) -> Rule | None:
    versions = OPERATORS.get((domain, name), {})
    since = max((since for since in versions if since <= opset <= NEWEST_OPSETS[domain]), default=None)
    return None if since is None else versions[since]
