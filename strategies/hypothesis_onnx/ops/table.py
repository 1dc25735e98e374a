"""The table of operators, keyed by domain and name. A size rule holds from some opset on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal, TypeVar

import onnx

from hypothesis_onnx.ops.values import Reader, Step
from hypothesis_onnx.shapes.guards import Reason
from hypothesis_onnx.shapes.node import Node, Rule
from hypothesis_onnx.shapes.tensors import Tensor

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
# An operator may mean something else in an opset that is newer than the rules.
NEWEST_OPSETS = {"": 28, ML: 5, MICROSOFT: 1}

Trait = Literal[
    "broadcasts",
    "compares",
    "spatial",  # slides over a picture or a signal whose first axis is the batch
    "resamples",
    "row-wise",  # treats each row of its first operand alone
    "recurrent",
    "scatters",  # may pass messages between rows
]
_AnyRule = TypeVar("_AnyRule", bound=Rule)


@dataclass
class Operator:
    rules: dict[int, Rule] = field(default_factory=dict)
    traits: set[Trait] = field(default_factory=set)
    # What it takes the values at each operand for, and what becomes of them.
    takes: dict[int, list[Reader]] = field(default_factory=dict)
    passes: Step | None = None


OPERATORS: dict[tuple[str, str], Operator] = {}
_UNKNOWN = Operator()


def rule(
    names: str,
    domain: str = "",
    since: int = 1,
    traits: tuple[Trait, ...] = (),
    takes: Mapping[int, Reader | tuple[Reader, ...]] = MappingProxyType({}),
    passes: Step | None = None,
    dynamic: tuple[int, ...] = (),
) -> Callable[[_AnyRule], _AnyRule]:
    """Enter these operators, whose names are parted by spaces, with a function as their size rule.

    If the rule speaks only of some operands, `dynamic` lists them. The others are weights, and must have fixed sizes.
    """

    def enter(function: _AnyRule) -> _AnyRule:
        def guarded(node: Node, *operands: Tensor | None) -> Tensor | Sequence[Tensor]:
            weights = [each for place, each in enumerate(operands) if each and place not in dynamic]
            if not all(each.shape is not None and all(isinstance(size, int) for size in each.dims) for each in weights):
                node.may_fail(reason=Reason.UNPREDICTABLE)
            return function(node, *operands)

        for name in names.split():
            entry = OPERATORS.setdefault((domain, name), Operator())
            entry.rules[since], entry.passes = guarded if dynamic else function, passes or entry.passes
            entry.traits.update(traits)
            for position, readers in takes.items():
                entry.takes.setdefault(position, []).extend(readers if isinstance(readers, tuple) else [readers])
        return function

    return enter


def operator_of(node: onnx.NodeProto) -> Operator:
    return OPERATORS.get(("" if node.domain == "ai.onnx" else node.domain, node.op_type), _UNKNOWN)


def names_with(trait: Trait) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for (_, name), entry in OPERATORS.items() if trait in entry.traits))


def rule_for(domain: str, name: str, opset: int) -> Rule | None:
    versions = OPERATORS.get((domain, name), _UNKNOWN).rules
    since = max((since for since in versions if since <= opset <= NEWEST_OPSETS[domain]), default=None)
    return None if since is None else versions[since]
