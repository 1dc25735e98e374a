"""The axis rule of each operator, keyed by domain and name."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from hypothesis_onnx.axes.step import Step
from hypothesis_onnx.axes.values import Value

# Returns a value for each of the node's outputs, or one for them all.
Rule = Callable[[Step], Value | Sequence[Value]]
_AnyRule = TypeVar("_AnyRule", bound=Rule)


class Entry(NamedTuple):
    rule: Rule
    # The operands that decide nothing but the shape of the result. They may hold the number of rows.
    shape_operands: tuple[int, ...]
    # Whether the rule is needed even where all operands are free of the rows.
    is_always_asked: bool
    # Whether the rule says itself which of the operands' causes reach each result.
    picks_causes: bool


RULES: dict[tuple[str, str], Entry] = {}


def axis_rule(
    names: str, domain: str = "", shapes: tuple[int, ...] = (), always: bool = False, picks_causes: bool = False
) -> Callable[[_AnyRule], _AnyRule]:
    """Enter a function as the axis rule of these operators, whose names are parted by spaces."""

    def enter(function: _AnyRule) -> _AnyRule:
        for name in names.split():
            RULES[domain, name] = Entry(function, shapes, always, picks_causes)
        return function

    return enter
