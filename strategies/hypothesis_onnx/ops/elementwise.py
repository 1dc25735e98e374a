"""Operators that work element by element, and broadcasting."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from hypothesis_onnx.model.graph import Array, Graph
from hypothesis_onnx.ops.table import MICROSOFT, rule
from hypothesis_onnx.ops.thresholds import note_capacity, note_period, noting_blocks, noting_crossings
from hypothesis_onnx.ops.values import Clue, Context, Flow, Use, defined_for, keeps, measures, positive
from hypothesis_onnx.shapes import reals
from hypothesis_onnx.shapes.capacities import INT_VIA_DOUBLE, WrappedQuotient, may_have_wrapped
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, at_least, at_most, choose, equal, truth
from hypothesis_onnx.shapes.elements import Element, extent, loosened, moved, position, varies
from hypothesis_onnx.shapes.node import Node
from hypothesis_onnx.shapes.reals import Real
from hypothesis_onnx.shapes.refusals import DivisionByZero, NoBroadcast
from hypothesis_onnx.shapes.sizes import (
    Expr,
    Size,
    TooComplexError,
    bounds,
    has_unknown,
    maximum,
    minimum,
    outgrows,
    product,
)
from hypothesis_onnx.shapes.tensors import FLOAT_NAMES, INDEX_TYPES, Origin, Shape, Tensor, mixed_origin

# A size to a higher power is not followed.
HIGHEST_POWER = 4
# Beyond these, a constant is a sentinel such as a mask's infinity, and the input's values do not survive it.
_LARGEST_CONSTANT = 1e9
_LARGEST_SCALE = 1e12


def broadcast(node: Node, *shapes: Sequence[Size]) -> Shape:
    why = NoBroadcast(tuple(map(tuple, shapes)))
    sizes: list[Size] = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size = column[0]
        for other in column[1:]:
            size = _broadcast_size(node, size, other, why)
        sizes.append(size)
    return tuple(reversed(sizes))


def _broadcast_size(node: Node, first: Size, second: Size, why: NoBroadcast) -> Size:
    if first == second or 1 in (first, second):
        return first if second == 1 else second
    node.require(equal(first, second) | equal(first, 1) | equal(second, 1), why=why)
    # Of two sizes that would both do, a number is the simpler result.
    for kept, other in sorted([(first, second), (second, first)], key=lambda pair: isinstance(pair[0], Expr)):
        if node.knows(equal(other, kept) | equal(other, 1)):
            return kept
    return choose(equal(first, 1), second, first)


def require_stretches(node: Node, tensor: Tensor | None, shape: Shape) -> None:
    """Require that the tensor broadcasts to the shape, without making the shape any larger."""
    if tensor is None:
        return
    why = NoBroadcast((shape, tensor.dims))
    node.require(tensor.rank <= len(shape), why=why)
    for size, wanted in zip(reversed(tensor.dims), reversed(shape), strict=False):
        node.require(equal(size, wanted) | equal(size, 1), why=why)


def _require_alike_in_old_opsets(node: Node, operands: Sequence[Tensor]) -> None:
    """Sum, Min, Max and Mean broadcast only from opset 8."""
    if node.opset < 8 and node.proto.op_type in ("Sum", "Min", "Max", "Mean"):
        for operand in operands[1:]:
            node.require_shape(operand, *operands[0].dims)


def stretched(node: Node, tensor: Tensor, shape: Shape) -> Element:
    """Return the tensor's pattern once it is broadcast to this shape."""
    if not varies(pattern := tensor.general):
        return pattern
    unsure = [axis for axis in range(-tensor.rank, 0) if not node.knows(equal(tensor.dims[axis], shape[axis]))]
    return moved(pattern, {axis: minimum(position(axis), tensor.dims[axis] - 1) for axis in unsure})


def fitted(node: Node, element: Element, element_type: int, via_double: bool = False) -> Element:
    """Return an element that the node has computed, or None for an integer that wraps around at everyday sizes."""
    note_capacity(node, element, element_type)
    if element_type in FLOAT_NAMES:
        return node.computed_in(FLOAT_NAMES[element_type], element)
    if element_type not in INDEX_TYPES or not isinstance(element, int | Expr):
        return element
    bits = 64 if element_type == TensorProto.INT64 else 32
    if outgrows(element, 2 ** (bits - 1)):
        return None
    return node.computed_in(INT_VIA_DOUBLE if via_double and bits == 64 else f"int{bits}", element)


def combine(
    node: Node, function: Callable[..., Element], element_type: int, *operands: Tensor, takes_unknowns: bool = False
) -> Tensor:
    """Broadcast the operands, and follow their elements through the function as far as they are known.

    The function is called only with elements that are all known, unless it `takes_unknowns`.
    """
    shape = operands[0].shape if len(operands) == 1 else broadcast(node, *(operand.dims for operand in operands))
    result = Tensor(shape, element_type, origin=mixed_origin(operands))

    def apply(*elements: Element) -> Element:
        with contextlib.suppress(TooComplexError):
            if takes_unknowns:
                return function(*elements)  # it only picks among them, so nothing new can overflow
            if all(element is not None for element in elements):
                return fitted(node, function(*elements), element_type, via_double=node.proto.op_type == "Pow")
        return None

    if shape is None or not any(operand.contents or operand.pattern is not None for operand in operands):
        return result
    are_listed = all(operand.is_small and (operand.contents or operand.pattern is None) for operand in operands)
    if result.is_small and are_listed:
        with np.errstate(all="ignore"):
            return result.holding(np.frompyfunc(apply, len(operands), 1)(*(operand.array for operand in operands)))
    patterns = [stretched(node, operand, shape) for operand in operands]
    if sum(map(varies, patterns)) > 1:  # the ends of two spreads need not meet in one element
        patterns = [loosened(pattern, str(index)) for index, pattern in enumerate(patterns)]
    return result.following(shape, apply(*patterns))


def _truncated(numerator: Size, divisor: Size) -> Size:
    """Integer division as C has it."""
    if may_have_wrapped(numerator) or may_have_wrapped(divisor):
        return WrappedQuotient(numerator, divisor).size
    is_positive = at_least(divisor, 0)
    size = choose(is_positive, divisor, -divisor)
    # Both ways give 0 for a numerator of 0, so one that is never positive needs no choice.
    rounds_down = FALSE if bounds(numerator)[1] <= 0 else at_least(numerator, 0)
    return choose(rounds_down, numerator // size, -(-numerator // size)) * choose(is_positive, 1, -1)


def _power(base: Size, exponent: Any) -> Element:
    exponent = reals.whole(exponent)
    return product([base] * exponent) if isinstance(exponent, int) and 0 <= exponent <= HIGHEST_POWER else None


def arithmetic(function: str, element_type: int) -> Callable[..., Element]:
    if element_type in FLOAT_NAMES:
        return functools.partial(reals.real, function, FLOAT_NAMES[element_type])
    on_integers: dict[str, Callable[..., Element]] = {**reals.WHOLE_FUNCTIONS, "div": _truncated, "pow": _power}
    return on_integers[function] if element_type in INDEX_TYPES and function in on_integers else _nothing


def _division(node: Node, element_type: int) -> Callable[..., Element]:
    """Return a function that divides. It gives None where an ordinary input may divide a float by 0."""

    def divide(numerator: Element, divisor: Any) -> Element:
        is_zero = reals.vanishes(divisor) if element_type in FLOAT_NAMES and isinstance(divisor, Expr | Real) else FALSE
        is_number = node.knows(~is_zero) or (not has_unknown(is_zero) and node.walk.is_unusual(is_zero))
        return arithmetic("div", element_type)(numerator, divisor) if is_number else None

    return divide


def _nothing(*elements: Element) -> Element:
    return None


def _require_divisor(node: Node, numerator: Tensor, divisor: Tensor) -> None:
    if numerator.element_type in (*FLOAT_NAMES, TensorProto.BFLOAT16) or divisor.origin is Origin.GIVEN:
        return
    if divisor.origin is Origin.COMPUTED and all(isinstance(size, int | Expr) for size in divisor.contents or [None]):
        for size in node.sizes(divisor):
            node.unsure_if(equal(size, 0) & numerator.is_empty)
            node.require(~equal(size, 0), why=DivisionByZero(size))
        return
    ends = isinstance(divisor.pattern, int | Expr) and extent(divisor.pattern, divisor.dims, node.facts)
    node.may_fail(at_most(ends.low, 0) if ends else TRUE)


def _row(graph: Graph, name: str) -> Array | None:
    """The numbers of a constant that is one row, which may be longer than those that steer a graph."""
    tensor = graph.tensors.get(name)
    is_row = tensor is not None and tensor.data_type in INDEX_TYPES and math.prod(tensor.dims[:-1]) == 1
    return numpy_helper.to_array(tensor).ravel() if tensor and is_row and tensor.raw_data else graph.constant(name)


def _with_constant(use: Use) -> list[Flow | None]:
    """Follow an input's values through arithmetic with a constant, which scales or shifts them."""
    op, flow = use.node.op_type, use.flow
    sign = -1 if op == "Sub" and use.position == 0 else 1
    row = _row(use.graph, use.other)
    adds = op == "Add" or sign < 0
    if adds and row is not None and flow.is_table and len(row) == len(flow.columns) > 1:
        # Each column of a table gets an offset of its own.
        pairs = zip(flow.columns, row.tolist(), strict=True)
        return [flow._replace(columns=tuple((column, extra + sign * added) for (column, extra), added in pairs))]

    constant = use.graph.scalar(use.other)
    if constant is None or not abs(constant) < _LARGEST_CONSTANT:
        return []
    factor: float = 1
    offset: float = 0
    if op == "Mul":
        factor = constant
    elif op == "Div":
        if use.position == 1 or constant == 0:
            return []
        factor = 1 / constant
    else:
        offset = sign * constant
        if op == "Sub" and use.position == 1:
            factor = -1
    columns = tuple((column, extra * factor) for column, extra in flow.columns)
    scaled = flow._replace(scale=flow.scale * factor, offset=flow.offset * factor + offset, columns=columns)
    return [scaled] if 1 / _LARGEST_SCALE < abs(scaled.scale) < _LARGEST_SCALE else []


def _made_huge(use: Use, context: Context) -> Clue | None:
    """A mask becomes a bias that hides positions from a softmax."""
    factor = use.graph.scalar(use.other)
    if factor is None or abs(factor) < 1000:
        return None
    if use.flow[:2] in ((-1, 1), (1, -1)):
        return Clue("mask")
    return Clue("padding") if use.is_plain and factor < 0 else None


def _divisor(use: Use, context: Context) -> Clue | None:
    if context.port.is_float:  # data that is divided by its own peak may be blank like any other
        return None if use.flow.measured_by else Clue("positive")
    return Clue("divisor")


def _base(use: Use, context: Context) -> Clue | None:
    power = use.graph.scalar(use.other)
    return None if power is not None and power >= 0 and float(power).is_integer() else positive(use, context)


@rule("Add Sub", since=7, traits=("broadcasts", "joins", "pairs"), passes=_with_constant)
@rule(
    "Mul",
    since=7,
    traits=("broadcasts", "joins", "pairs", "multiplies", "amplifies"),
    takes={0: _made_huge, 1: _made_huge},
    passes=_with_constant,
)
@rule(
    "Div",
    since=7,
    traits=("broadcasts", "joins", "pairs", "divides", "amplifies"),
    takes={1: _divisor},
    passes=_with_constant,
)
@rule("Pow", since=7, traits=("broadcasts", "joins", "amplifies"), takes={0: _base})
@rule("Min Max", traits=("broadcasts", "joins", "places"))
@rule("Sum", traits=("broadcasts", "joins"))
@rule("Sqrt Log", traits=("amplifies",), takes={0: positive})
@rule("Exp", traits=("amplifies",))
def calculate(node: Node, first: Tensor, *others: Tensor) -> Tensor:
    _require_alike_in_old_opsets(node, (first, *others))
    name, element_type = node.proto.op_type.lower().replace("sum", "add"), first.element_type
    function = arithmetic(name, element_type)
    if name in ("sqrt", "log", "exp"):
        return combine(node, function, element_type, first)
    if name == "div":
        _require_divisor(node, first, others[0])
        function = _division(node, element_type)
        if element_type in INDEX_TYPES:
            function = noting_blocks(node, function)
    elif name in ("min", "max"):
        function = noting_crossings(node, function)
    result = first
    for other in others:
        result = combine(node, function, element_type, result, other)
    return result


@rule("Mod", traits=("broadcasts", "discontinuous"), takes={1: _divisor})
def modulo(node: Node, numerator: Tensor, divisor: Tensor) -> Tensor:
    def remainder(left: Any, right: Any) -> Element:
        note_period(node, left, right)
        if numerator.element_type not in INDEX_TYPES:
            return None
        rest: Size = left - _truncated(left, right) * right if node.get("fmod") else left % right
        return rest

    node.require(bool(node.get("fmod")) or numerator.element_type not in FLOAT_NAMES or node.opset >= 28)
    _require_divisor(node, numerator, divisor)
    return combine(node, remainder, numerator.element_type, numerator, divisor)


@rule("Neg Relu")
@rule("Abs", passes=measures)
@rule("Reciprocal", traits=("divides", "amplifies"), takes={0: _divisor})
def signed(node: Node, data: Tensor) -> Tensor:
    subtract, greater = (arithmetic(name, data.element_type) for name in ("sub", "max"))
    functions: dict[str, Callable[[Element], Element]] = {
        "Neg": lambda element: subtract(0, element),
        "Abs": lambda element: greater(element, subtract(0, element)),
        "Relu": lambda element: noting_crossings(node, greater)(element, 0),
        "Reciprocal": lambda element: _division(node, data.element_type)(1, element),
    }
    return combine(node, functions[node.proto.op_type], data.element_type, data)


@rule("Sign", traits=("discontinuous",))
def sign(node: Node, data: Tensor) -> Tensor:
    def of(element: Any) -> Element:
        size = reals.whole(element)
        return None if size is None else maximum(minimum(size, 1), -1)

    return combine(node, of, data.element_type, data)


@rule("Floor Ceil Round", traits=("discontinuous",), passes=keeps)
def round_off(node: Node, data: Tensor) -> Tensor:
    return combine(node, functools.partial(reals.rounded, node.proto.op_type.lower()), data.element_type, data)


def _raises_only_negatives(use: Use) -> list[Flow | None]:
    """As `ids.clamp(min=0)` does, where -1 stands for no token."""
    low = use.graph.constant(use.operand(1))
    is_floor = low is not None and low.dtype.kind == "i" and not low.any() and not use.operand(2)
    return keeps(use) if is_floor and use.is_plain else []


@rule("Clip", traits=("places", "takes settings"), passes=_raises_only_negatives)
def clip(node: Node, data: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if node.opset < 11:
        return data.like()
    for function, limit in (("max", low), ("min", high)):
        if limit is not None:
            node.require(limit.rank <= 1)
            node.require(equal(limit.count, 1))
            scalar = limit.following((), moved(limit.general, {-1: 0}))
            if data.shape is not None:
                pick = noting_crossings(node, arithmetic(function, data.element_type))
                data = combine(node, pick, data.element_type, data, scalar)
    return data


def _as_truth(use: Use, context: Context) -> Clue | None:
    return Clue("mask") if use.get("to") == TensorProto.BOOL else None


@rule(
    "Cast CastLike",
    since=6,
    traits=(
        "casts",
        "discontinuous",
    ),
    takes={0: _as_truth},
    passes=keeps,
)
def cast(node: Node, data: Tensor, model: Tensor | None = None) -> Tensor:
    target = model.element_type if model else node.get("to")

    def convert(element: Any) -> Element:
        if isinstance(element, Condition):
            element = choose(element, 1, 0)
        if target == TensorProto.BOOL and not isinstance(element, Real):
            return truth(element) if isinstance(element, float) else ~equal(element, 0)
        note_capacity(node, element, target)
        if target in FLOAT_NAMES:
            return reals.real("cast", FLOAT_NAMES[target], element)
        return reals.rounded("int", element) if target in INDEX_TYPES else None

    if data.element_type == TensorProto.STRING != target:
        node.may_fail()
    return data if target == data.element_type else combine(node, convert, target, data)


@rule("Identity", traits=("copies",), passes=keeps)
def identity(node: Node, data: Tensor) -> Tensor:
    return data


@rule("Acos Asin", takes={0: defined_for(-1, 1)})
@rule("Atanh", takes={0: defined_for(-0.99, 0.99)})
@rule("Acosh", takes={0: defined_for(1, 10)})
@rule("Asinh Cosh Sinh Tanh Erf Sigmoid HardSigmoid HardSwish Swish Mish Gelu")
@rule("Atan Tan", traits=("discontinuous",))
@rule("Cos Sin", traits=("amplifies",))
@rule("Celu Elu Selu LeakyRelu Softplus Softsign BitwiseNot")
@rule("ThresholdedRelu Shrink", traits=("discontinuous",))
@rule("Gelu QuickGelu", MICROSOFT, attributes="alpha")
def activation(node: Node, data: Tensor) -> Tensor:
    return data.like()


@rule("IsNaN IsInf RegexFullMatch")
def test(node: Node, data: Tensor) -> Tensor:
    return data.like(element_type=TensorProto.BOOL)


@rule("RandomNormalLike RandomUniformLike", traits=("random",))
@rule("Bernoulli", traits=("random",), takes={0: defined_for(0, 1)})
def random_like(node: Node, data: Tensor) -> Tensor:
    return data.like(element_type=node.get("dtype"))


@rule("Multinomial", traits=("random",))
def multinomial(node: Node, chances: Tensor) -> Tensor:
    node.require_filled(chances)
    return Tensor((node.shape_of(chances, 2)[0], node.get("sample_size", 1)), node.get("dtype", TensorProto.INT32))


@rule("BitCast")
@rule("MurmurHash3", MICROSOFT, attributes="positive seed")
def recode(node: Node, data: Tensor) -> Tensor:
    return data.like(
        element_type=node.get("to") or (TensorProto.UINT32 if node.get("positive", 1) else TensorProto.INT32)
    )


@rule("RandomNormal RandomUniform", traits=("random",))
def random(node: Node) -> Tensor:
    return Tensor(tuple(node.get("shape")), node.get("dtype", TensorProto.FLOAT))


@rule("Dropout", traits=("copies",), takes={1: defined_for(0, 0.9)}, dynamic=(0,))
def dropout(node: Node, data: Tensor, ratio: Tensor | None = None, is_training: Tensor | None = None) -> list[Tensor]:
    return [data.like(), data.like(element_type=TensorProto.BOOL)]


@rule("PRelu", since=7, traits=("broadcasts", "multiplies"))
@rule("Mean", traits=("broadcasts",))
@rule("BitShift BitwiseAnd BitwiseOr BitwiseXor StringConcat")
def broadcasting(node: Node, *operands: Tensor) -> Tensor:
    _require_alike_in_old_opsets(node, operands)
    return operands[0].like(broadcast(node, *(operand.dims for operand in operands)))
