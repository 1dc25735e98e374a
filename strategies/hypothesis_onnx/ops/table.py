"""The table of operators, keyed by domain and name. A size rule holds from some opset on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal, TypeVar

import onnx

from hypothesis_onnx.model.graph import Graph, int_attribute
from hypothesis_onnx.ops.values import Reader, Step
from hypothesis_onnx.shapes.guards import Reason
from hypothesis_onnx.shapes.node import Node, SizeRule, UnsupportedError
from hypothesis_onnx.shapes.tensors import Tensor

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
# An operator may mean something else in an opset that is newer than the rules.
NEWEST_OPSETS = {"": 28, ML: 5, MICROSOFT: 1}
# The release of ONNX Runtime whose kernels the rules follow and are tested against.
CHECKED_RELEASE = "1.32"
# A Loop takes its trip count and its condition before its states.
_FIRST_LOOP_STATE = 2

Trait = Literal[
    # Control flow.
    "runs subgraph",  # its subgraphs read the values around it, and their outputs become its own
    "loops",  # runs a body several times
    # What it does with axes.
    "broadcasts",  # works element by element on operands that it stretches to one shape
    "joins",  # needs its operands to agree in size, element by element or side by side
    "pairs",  # given two lists, it lets each item meet every item of the other
    "row-wise",  # treats each row of its first operand alone
    "scatters",  # may pass messages between rows
    "rearranges",  # gives the same elements another shape or another order of axes
    "reshapes",  # rearranges them without changing their order, so a runtime need not copy them
    "fills",  # makes a tensor of any size from a few values
    "resizes",  # gives an axis a size that its attributes or its other operands ask for
    "cuts",  # gives a run of consecutive positions of its first operand, or several
    "trims",  # takes positions off the ends of an axis, or adds some, as is done to make two sizes meet
    "extends",  # makes an axis longer with its operands' own values, and computes nothing
    "picks positions",  # gives some positions of its first operand, which its other operands choose along an axis
    "spans axis",  # is meant to combine the positions of an axis, or to choose among them
    "ranks",  # its last result holds the positions of the best entries along an axis
    "needs entries",  # reduces an axis, and has no meaning for an empty one, as a mean has none
    "adapts",  # only makes its operand fit another type, range or border, and leaves every axis where it is
    # What its operands say.
    "takes sizes",  # an integer constant among its operands may be the size of an axis
    "takes shape",  # its `size_operand` lists the size of each axis of the result
    "takes target",  # gives the numbers of its first operand the shape that its second lists
    "takes divisor",  # divides by its second operand, for the quotient or for the remainder
    "takes coordinates",  # the last axis of its second operand holds an index for each leading axis of the first
    "indexes slices",  # each index in its second operand names a whole slice of the first, and not one element
    "indexes one axis",  # gives the slices along one axis that its second operand lists, such as columns of a table
    "has tables",  # looks up rows of its own weights, by position or by id
    "applies tables",  # is how a table of positions or a causal mask is usually applied to the data
    # What it does with pictures, signals and sequences.
    "spatial",  # slides over a picture or a signal whose first axis is the batch
    "channels first",  # takes the second axis of its first operand for the channels
    "slides window",  # needs an input that is at least as large as its window
    "resamples",  # interpolates a picture or a signal to another size
    "filters signal",  # makes each step of a signal from its neighbours
    "recurrent",  # reads a sequence step by step, and carries a state
    "attends",  # weighs positions against each other, so hidden positions need a mask
    # What it does with values.
    "copies",  # gives its first operand back unchanged, at least outside training
    "casts",  # gives the same numbers in another type
    "gathers",  # reads the elements of its first operand at the indices in its second
    "compares",  # gives a truth for each pair of numbers
    "orders",  # compares them by which is the larger
    "limits",  # holds a value or a count to a limit that another operand gives
    "logical",  # makes a truth from other truths
    "keeps masking",  # what is masked in one operand stays masked in the result
    "divides",
    "multiplies",  # multiplies by its operands, so one infinite weight spoils the result
    "convolves",  # sums products over a window of its input
    "multiplies matrices",  # sums products over the last axis of its first operand
    "places",  # only puts its operands' values in place, so an infinite constant may be meant
    "takes settings",  # its constant operands are scales or thresholds, and nothing that was learnt
    "discontinuous",  # can turn a difference in the last digit into any difference at all
    "amplifies",  # can make such a difference as large as its result, as a tiny divisor does
    "selects",  # values decide how many results it gives
    "random",  # gives other values on every run
    # Quantisation.
    "quantised",  # makes or reads numbers that were rounded to a few bits
    "quantises dynamically",  # takes its scale from the whole tensor, and so from every row of a batch
    "rounds activations",  # rounds what the model computes, with scales that are fixed
]
_AnyRule = TypeVar("_AnyRule", bound=SizeRule)


@dataclass
class Operator:
    """All that the table knows of one operator. Its size rules are keyed by the first opset for which each holds."""

    rules: dict[int, SizeRule] = field(default_factory=dict)
    traits: set[Trait] = field(default_factory=set)
    # What it takes the values at each operand for, and what becomes of them.
    takes: dict[int, list[Reader]] = field(default_factory=dict)
    passes: Step | None = None
    # For each operand that takes a state from an earlier run, the position of the output that returns it.
    state: dict[int, int] = field(default_factory=dict)
    # The operand that says how large the result is, such as a Reshape's target or a TopK's count.
    size_operand: int | None = None
    # The operand that says how far along an axis of the first operand it reads, such as a Slice's ends.
    reach_operand: int | None = None
    # The weights of a recurrent layer have this many rows for each unit, and its bias twice as many.
    gates: int | None = None
    # What a comparison answers for two numbers.
    comparison: Callable[[float, float], bool] | None = None


OPERATORS: dict[tuple[str, str], Operator] = {}
_UNKNOWN = Operator()


def describe(
    names: str, domain: str = "", traits: tuple[Trait, ...] = (), state: Mapping[int, int] = MappingProxyType({})
) -> list[Operator]:
    """Enter operators without giving them a size rule. Their names are separated by spaces."""
    entries = [OPERATORS.setdefault((domain, name), Operator()) for name in names.split()]
    for entry in entries:
        entry.traits.update(traits)
        entry.state.update(state)
    return entries


def rule(
    names: str,
    domain: str = "",
    since: int = 1,
    traits: tuple[Trait, ...] = (),
    takes: Mapping[int, Reader | tuple[Reader, ...]] = MappingProxyType({}),
    passes: Step | None = None,
    dynamic: tuple[int, ...] = (),
    state: Mapping[int, int] = MappingProxyType({}),
    attributes: str = "",
    size_operand: int | None = None,
    reach_operand: int | None = None,
    gates: int | None = None,
    comparison: Callable[[float, float], bool] | None = None,
) -> Callable[[_AnyRule], _AnyRule]:
    """Enter operators with the decorated function as their size rule. Their names are separated by spaces.

    If the rule speaks only of some operands, `dynamic` lists them. The others are weights, and must have fixed sizes.
    An operator of com.microsoft gains attributes without a new opset, so its rule lists the `attributes` that it knows.
    The other arguments fill the fields of `Operator`. They hold at every opset, so one rule can give them for all.
    """

    def enter(function: _AnyRule) -> _AnyRule:
        """Put the decorated rule, and all that was said with it, into the entry of each operator that is named."""

        def guarded(node: Node, *operands: Tensor | None) -> Tensor | Sequence[Tensor]:
            """Apply the rule, after checking what it assumes: known attributes, and weights of fixed shape."""
            if domain == MICROSOFT:
                _require_known_attributes(node, attributes.split())
            if dynamic:
                weights = [operand for place, operand in enumerate(operands) if operand and place not in dynamic]
                if not all(weight.is_fixed for weight in weights):
                    node.may_fail(reason=Reason.UNPREDICTABLE)
            return function(node, *operands)

        for entry in describe(names, domain, traits, state):
            entry.rules[since] = guarded if dynamic or domain == MICROSOFT else function
            entry.passes = passes or entry.passes
            entry.gates = gates or entry.gates
            entry.comparison = comparison or entry.comparison
            if size_operand is not None:
                entry.size_operand = size_operand
            if reach_operand is not None:
                entry.reach_operand = reach_operand
            for position, readers in takes.items():
                entry.takes.setdefault(position, []).extend(readers if isinstance(readers, tuple) else [readers])
        return function

    return enter


def _require_known_attributes(node: Node, known: list[str]) -> None:
    """Give up on a node with an attribute that its rule does not know, since that may change what the node does."""
    for attribute in node.proto.attribute:
        if attribute.name not in known:
            raise UnsupportedError(f"it does not know the attribute {attribute.name}")


def operator_of(node: onnx.NodeProto) -> Operator:
    """Return the entry of the node's operator, or an empty one if the table lacks it."""
    return OPERATORS.get(("" if node.domain == "ai.onnx" else node.domain, node.op_type), _UNKNOWN)


def has_trait(node: onnx.NodeProto, trait: Trait) -> bool:
    return trait in operator_of(node).traits


def has_any_trait(node: onnx.NodeProto, *traits: Trait) -> bool:
    return not operator_of(node).traits.isdisjoint(traits)


def nodes_with(graph: Graph, trait: Trait) -> list[onnx.NodeProto]:
    """Return the nodes whose operator has this trait, including those in subgraphs."""
    return [node for node in graph.nodes.values() if has_trait(node, trait)]


def carried_output(node: onnx.NodeProto, position: int) -> str | None:
    """Return the output that gives back the state which the node takes at this operand, if there is one."""
    returned = operator_of(node).state.get(position)
    if node.op_type == "Loop" and position >= _FIRST_LOOP_STATE:
        returned = position - _FIRST_LOOP_STATE
    elif node.op_type == "Scan" and position < len(node.input) - int_attribute(node, "num_scan_inputs"):
        returned = position
    if returned is None or returned >= len(node.output):
        return None
    return node.output[returned] or None


def names_with(trait: Trait) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for (_, name), entry in OPERATORS.items() if trait in entry.traits))


def rule_for(domain: str, name: str, opset: int) -> SizeRule | None:
    """Return the newest size rule that holds at this opset, or None if there is none or the opset is too new."""
    versions = OPERATORS.get((domain, name), _UNKNOWN).rules
    since = max((since for since in versions if since <= opset <= NEWEST_OPSETS[domain]), default=None)
    return None if since is None else versions[since]
