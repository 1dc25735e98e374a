"""Operators that work element by element, and broadcasting.

Besides shapes, these rules follow elements, since graphs compute sizes and indices with the same operators. A tensor's
pattern is one formula for all its elements in terms of their position, such as `position(-1) + 3` for Range(3, n).
"""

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
# A factor of this magnitude or more is taken to hide a position from a softmax.
_LEAST_HIDING_FACTOR = 1000


def broadcast(node: Node, *shapes: Sequence[Size]) -> Shape:
    """Return the shape that these broadcast to, and require that they do: sizes must be equal, or one must be 1."""
    why = NoBroadcast(tuple(map(tuple, shapes)))
    sizes: list[Size] = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size = column[0]
        for other in column[1:]:
            size = _broadcast_size(node, size, other, why)
        sizes.append(size)
    return tuple(reversed(sizes))


def _broadcast_size(node: Node, first: Size, second: Size, why: NoBroadcast) -> Size:
    """Require that two sizes broadcast, and return the result in the simplest form that the facts prove."""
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
    """Return the formula for the tensor's elements once it is broadcast to this shape.

    Broadcasting repeats an axis of size 1, so every position along it reads element 0. Where the tensor may be shorter
    than the shape, position i therefore becomes min(i, size - 1), which is right whether the axis is repeated or not.
    """
    pattern = tensor.general
    if not varies(pattern):
        return pattern  # all elements are the same, or nothing is known of them
    maybe_repeated = [axis for axis in range(-tensor.rank, 0) if not node.knows(equal(tensor.dims[axis], shape[axis]))]
    return moved(pattern, {axis: minimum(position(axis), tensor.dims[axis] - 1) for axis in maybe_repeated})


def fitted(node: Node, element: Element, element_type: int, via_double: bool = False) -> Element:
    """Return an element that the node has computed, or None for an integer that wraps around at everyday sizes.

    It also notes the limits of the type, from which overflows are found later. `via_double` says that the kernel
    computes an int64 by way of a double.
    """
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
    # Small tensors are computed element by element, and all others once, on their patterns.
    are_listed = all(operand.is_small and (operand.contents or operand.pattern is None) for operand in operands)
    if result.is_small and are_listed:
        with np.errstate(all="ignore"):
            return result.holding(np.frompyfunc(apply, len(operands), 1)(*(operand.array for operand in operands)))
    patterns = [stretched(node, operand, shape) for operand in operands]
    if sum(map(varies, patterns)) > 1:  # the ends of two spreads need not meet in one element
        patterns = [loosened(pattern, str(index)) for index, pattern in enumerate(patterns)]
    return result.following(shape, apply(*patterns))


def _truncated(numerator: Size, divisor: Size) -> Size:
    """Divide integers as C does, rounding towards zero: -7 by 2 is -3."""
    if may_have_wrapped(numerator) or may_have_wrapped(divisor):
        return WrappedQuotient(numerator, divisor).size
    is_positive = at_least(divisor, 0)
    magnitude = choose(is_positive, divisor, -divisor)
    # Both ways give 0 for a numerator of 0, so one that is never positive needs no choice.
    rounds_down = FALSE if bounds(numerator)[1] <= 0 else at_least(numerator, 0)
    return choose(rounds_down, numerator // magnitude, -(-numerator // magnitude)) * choose(is_positive, 1, -1)


def _power(base: Size, exponent: Any) -> Element:
    """Return a size to a small whole power, or None for any other exponent."""
    exponent = reals.whole(exponent)
    return product([base] * exponent) if isinstance(exponent, int) and 0 <= exponent <= HIGHEST_POWER else None


def arithmetic(function: str, element_type: int) -> Callable[..., Element]:
    """Return the function, such as "add", on elements of this type. One that is not followed always gives None."""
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
    """Require that an integer divisor is not 0. Floats never raise, and the caller's own divisors count as valid."""
    if numerator.element_type in (*FLOAT_NAMES, TensorProto.BFLOAT16) or divisor.origin is Origin.GIVEN:
        return
    if divisor.origin is Origin.COMPUTED and all(isinstance(size, int | Expr) for size in divisor.contents or [None]):
        for size in node.sizes(divisor):
            node.unsure_if(equal(size, 0) & numerator.is_empty)
            node.require(~equal(size, 0), why=DivisionByZero(size))
        return
    # The divisors are not known one by one, so the node is safe only where the least of them is positive.
    ends = isinstance(divisor.pattern, int | Expr) and extent(divisor.pattern, divisor.dims, node.facts)
    node.may_fail(at_most(ends.low, 0) if ends else TRUE)


def _row(graph: Graph, name: str) -> Array | None:
    """Return the numbers of a constant, also where it is one row of integers too long for `Graph.constant`."""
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
        return []  # the values reach no output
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
    """Recognise a mask by its product with a huge constant, which makes a bias that hides positions from a softmax.

    In `(1 - x) * -10000` a 1 keeps a position, so x is a mask. In `x * -10000` a 1 hides it, so x marks padding.
    """
    factor = use.graph.scalar(use.other)
    if factor is None or abs(factor) < _LEAST_HIDING_FACTOR:
        return None
    if (use.flow.scale, use.flow.offset) in ((-1, 1), (1, -1)):  # 1 - x, or x - 1
        return Clue("mask")
    return Clue("padding") if use.is_plain and factor < 0 else None


def _divisor(use: Use, context: Context) -> Clue | None:
    """Say that an input which reaches a divisor must be kept from 0."""
    if context.port.is_float:  # data that is divided by its own peak may be blank like any other
        return None if use.flow.measured_by else Clue("positive")
    return Clue("divisor")


def _base(use: Use, context: Context) -> Clue | None:
    """Ask for a positive base, unless the exponent is a constant whole number of 0 or more."""
    power = use.graph.scalar(use.other)
    return None if power is not None and power >= 0 and float(power).is_integer() else positive(use, context)


@rule("Add", since=7, traits=("broadcasts", "joins", "pairs", "applies tables"), passes=_with_constant)
@rule("Sub", since=7, traits=("broadcasts", "joins", "pairs"), passes=_with_constant)
@rule(
    "Mul",
    since=7,
    traits=("broadcasts", "joins", "pairs", "multiplies", "amplifies", "keeps masking", "applies tables"),
    takes={0: _made_huge, 1: _made_huge},
    passes=_with_constant,
)
@rule(
    "Div",
    since=7,
    traits=("broadcasts", "joins", "pairs", "divides", "amplifies", "takes divisor", "keeps masking"),
    takes={1: _divisor},
    passes=_with_constant,
)
@rule("Pow", since=7, traits=("broadcasts", "joins", "amplifies"), takes={0: _base})
@rule("Min", traits=("broadcasts", "joins", "places", "limits"))
@rule("Max", traits=("broadcasts", "joins", "places"))
@rule("Sum", traits=("broadcasts", "joins"))
@rule("Sqrt Log", traits=("amplifies",), takes={0: positive})
@rule("Exp", traits=("amplifies",))
def calculate(node: Node, first: Tensor, *others: Tensor) -> Tensor:
    """Broadcast the operands, and compute their elements where those are known. An integer Div refuses a 0."""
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


@rule("Mod", traits=("broadcasts", "discontinuous", "takes divisor"), takes={1: _divisor})
def modulo(node: Node, numerator: Tensor, divisor: Tensor) -> Tensor:
    """Broadcast the operands, and follow the remainder of integers. The kernel refuses an integer divisor of 0.

    With `fmod` the remainder has the numerator's sign, and otherwise the divisor's.
    """

    def remainder(left: Any, right: Any) -> Element:
        note_period(node, left, right)
        if numerator.element_type not in INDEX_TYPES:
            return None
        rest: Size = left - _truncated(left, right) * right if node.get("fmod") else left % right
        return rest

    # Before opset 28, floats need `fmod`.
    node.require(bool(node.get("fmod")) or numerator.element_type not in FLOAT_NAMES or node.opset >= 28)
    _require_divisor(node, numerator, divisor)
    return combine(node, remainder, numerator.element_type, numerator, divisor)


@rule("Neg Relu")
@rule("Abs", passes=measures)
@rule("Reciprocal", traits=("divides", "amplifies"), takes={0: _divisor})
def signed(node: Node, data: Tensor) -> Tensor:
    """Keep the shape, and follow the elements through Neg, Abs, Relu or Reciprocal."""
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
    """Keep the shape. The sign of a whole number is that number clipped to -1..1."""

    def of(element: Any) -> Element:
        size = reals.whole(element)
        return None if size is None else maximum(minimum(size, 1), -1)

    return combine(node, of, data.element_type, data)


@rule("Floor Ceil Round", traits=("discontinuous",), passes=keeps)
def round_off(node: Node, data: Tensor) -> Tensor:
    return combine(node, functools.partial(reals.rounded, node.proto.op_type.lower()), data.element_type, data)


def _raises_only_negatives(use: Use) -> list[Flow | None]:
    """Let an input's values pass a Clip whose only limit is an integer minimum of 0, and no other Clip.

    `ids.clamp(min=0)` is such a Clip, where -1 stands for no token. Valid ids come out unchanged.
    """
    low = use.graph.constant(use.operand(1))
    is_floor = low is not None and low.dtype.kind == "i" and not low.any() and not use.operand(2)
    return keeps(use) if is_floor and use.is_plain else []


@rule("Clip", traits=("places", "takes settings", "adapts", "limits"), passes=_raises_only_negatives)
def clip(node: Node, data: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """Keep the shape, and follow the elements through a maximum and a minimum. Each limit must be one number."""
    if node.opset < 11:
        return data.like()  # the limits are attributes, which are not followed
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


@rule("Cast", since=6, traits=("casts", "discontinuous", "adapts"), takes={0: _as_truth}, passes=keeps)
@rule("CastLike", since=6, traits=("casts", "discontinuous"), takes={0: _as_truth}, passes=keeps)
def cast(node: Node, data: Tensor, model: Tensor | None = None) -> Tensor:
    """Keep the shape, and convert the elements that are known. The kernel may refuse to read text as numbers."""
    target = model.element_type if model else node.get("to")

    def convert(element: Any) -> Element:
        """Return one element in the target type, and note a size that may not fit it. None if it cannot be followed."""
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


@rule("Identity", traits=("copies", "adapts"), passes=keeps)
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
    """Keep the shape, and give the type that BitCast names, or that of MurmurHash3's hashes."""
    hash_type = TensorProto.UINT32 if node.get("positive", 1) else TensorProto.INT32
    return data.like(element_type=node.get("to") or hash_type)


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
