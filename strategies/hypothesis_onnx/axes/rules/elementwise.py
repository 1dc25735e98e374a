"""Operators that work element by element, and those that work along axes which they name.

A count describes integers of the form `stride * row + offset`, such as Range(batch). It is kept through arithmetic, so
that indices can be shown to stay within their own row.
"""

from collections.abc import Iterable

from onnx import TensorProto

from hypothesis_onnx.axes.step import ALONG, Step, from_end
from hypothesis_onnx.axes.table import axis_rule
from hypothesis_onnx.axes.values import FREE, Count, Kind, Value
from hypothesis_onnx.ops.table import MICROSOFT, ML
from hypothesis_onnx.shapes.conditions import FALSE, at_least
from hypothesis_onnx.shapes.tensors import INDEX_TYPES

# The types that hold the number of a row exactly, in any batch that fits in memory.
_COUNTING_TYPES = (*INDEX_TYPES, TensorProto.DOUBLE)


def broadcast(step: Step, slots: Iterable[int]) -> Value:
    """Return the result of a node that combines these operands element by element, with broadcasting."""
    operands = {slot: from_end(step.rank(slot)) for slot in slots if step.has(slot)}
    return step.carry(operands, from_end(step.result().rank))


def along(step: Step, axes: Iterable[int]) -> Value:
    """Return a result with the axes of the first operand, for a node that works along these of them and no others."""
    labels = from_end(step.rank(0), axes)
    return step.carry({0: labels}, labels)


@axis_rule("Abs Neg Sign Floor Ceil Round Reciprocal Sqrt Exp Log Erf Not BitwiseNot IsNaN IsInf Clip BitCast")
@axis_rule("Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh RegexFullMatch")
@axis_rule("Relu LeakyRelu ThresholdedRelu Elu Selu Celu Gelu Mish Swish HardSwish Sigmoid HardSigmoid")
@axis_rule("Softplus Softsign Shrink")
@axis_rule("Gelu QuickGelu MurmurHash3 QLinearSigmoid QLinearLeakyRelu", MICROSOFT)
@axis_rule("Binarizer LabelEncoder CategoryMapper", ML)
def each_element(step: Step) -> Value:
    return along(step, ())


@axis_rule("Div Pow Mod Min Max Sum Mean PRelu Where And Or Xor StringConcat")
@axis_rule("Equal Less Greater LessOrEqual GreaterOrEqual BitShift BitwiseAnd BitwiseOr BitwiseXor")
@axis_rule("BiasGelu FastGelu", MICROSOFT)
def combine(step: Step) -> Value:
    return broadcast(step, step.slots)


@axis_rule("QLinearAdd QLinearMul", MICROSOFT)
def combine_quantized(step: Step) -> Value:
    return broadcast(step, slots=(0, 3))  # the others are scales and zero points


@axis_rule("QLinearWhere", MICROSOFT)
def where_quantized(step: Step) -> Value:
    return broadcast(step, slots=(0, 1, 4))  # the others are scales and zero points


@axis_rule("Add Sub Mul")
def calculate(step: Step) -> Value:
    """Combine element by element, and keep track of integers that count the rows.

    Indices into a flattened tensor are computed so, as `row * length + position`.
    """
    result = broadcast(step, (0, 1))
    if not result.by_place or step.result().element_type not in INDEX_TYPES:
        return result
    left, right = step.counts(0), step.counts(1)
    if len(left) != 1 or len(right) != 1:
        return result
    if step.node.op_type == "Mul":
        count = _scaled(step, left[0], right[0]) or _scaled(step, right[0], left[0])
    else:
        count = _added(left[0], right[0] if step.node.op_type == "Add" else _negated(right[0]))
    return result._replace(counts=(count,), by_place=count.stride != 0) if count else result


def _added(left: Count, right: Count) -> Count:
    stride = left.stride + right.stride
    if left.offsets is None or right.offsets is None:
        return Count(stride)
    (left_low, left_high), (right_low, right_high) = left.offsets, right.offsets
    return Count(stride, (left_low + right_low, left_high + right_high))


def _negated(count: Count) -> Count:
    return Count(-count.stride, count.offsets and (-count.offsets[1], -count.offsets[0]))


def _scaled(step: Step, count: Count, factor: Count) -> Count | None:
    """Multiply a count by a factor. Return None unless that is one number for all elements, and not negative.

    This follows the `row * length` in an index into a flattened tensor.
    """
    if factor.stride != 0 or factor.offsets is None:
        return None
    scale, greatest = factor.offsets
    if scale != greatest or not step.sizes.knows(at_least(scale, 0)):
        return None
    return Count(count.stride * scale, count.offsets and (count.offsets[0] * scale, count.offsets[1] * scale))


@axis_rule("Identity Optional OptionalGetElement")
def identity(step: Step) -> Value:
    return step.take(0)


@axis_rule("Cast CastLike", picks_causes=True)
def cast(step: Step) -> Value:
    """A cast leaves the rows where they are. A count survives only in a type that holds it exactly."""
    data = step.take(0)
    step.take(1)  # it gives only its type
    return data if step.result().element_type in _COUNTING_TYPES else data._replace(counts=())


@axis_rule("RandomNormal RandomUniform RandomNormalLike RandomUniformLike Bernoulli Multinomial", always=True)
def random(step: Step) -> Value:
    """A row's numbers depend on how many were drawn before them. That is no fault, and leaves nothing to prove."""
    is_elementwise = step.node.op_type != "Multinomial"
    return step.unproved(step.take(0) if is_elementwise else step.carry({0: "b"}, "b"))


@axis_rule("Dropout", always=True)
def dropout(step: Step) -> Value:
    """Dropout changes nothing, unless it may be in training mode, where it is random."""
    is_training = step.has(2) and step.elements(2) != [FALSE]
    if is_training or step.opset < 7:
        return random(step)
    return FREE if step.take(0).kind is Kind.FREE else along(step, ())


@axis_rule("QuantizeLinear DequantizeLinear")
@axis_rule("QuantizeLinear DequantizeLinear", MICROSOFT)
def quantize(step: Step) -> Value:
    """Each element is converted alone, with one scale for all, for each index of an axis, or for each block."""
    rank, axis = step.rank(0), step.get("axis", 1)
    if step.get("block_size"):
        labels = from_end(rank, [axis])
        return step.carry({0: labels, 1: labels, 2: labels}, labels)
    labels = from_end(rank)
    scales = {slot: [labels[axis]] for slot in (1, 2) if step.has(slot) and step.shape(slot) not in ((), (1,))}
    return step.carry({0: labels, **scales}, labels)


@axis_rule("DynamicQuantizeLinear")
def quantize_dynamically(step: Step) -> list[Value]:
    """One scale is found for the whole tensor."""
    return step.carry_each({0: ALONG}, ALONG, (), ())


@axis_rule("ReduceSum ReduceMean ReduceProd ReduceMin ReduceMax ReduceL1 ReduceL2")
@axis_rule("ReduceSumSquare ReduceLogSum ReduceLogSumExp")
def reduce(step: Step) -> Value:
    axes = step.constants(1, "axes")
    if not axes:
        axes = () if step.get("noop_with_empty_axes") else range(step.rank(0))
    return _reduced(step, axes)


def _reduced(step: Step, axes: Iterable[int]) -> Value:
    """Return the result of a reduction along these axes, which it keeps or drops as `keepdims` says."""
    labels = from_end(step.rank(0), axes)
    kept = labels if step.get("keepdims", 1) else [label for label in labels if label != ALONG]
    return step.carry({0: labels}, kept)


@axis_rule("ArgMax ArgMin")
def find_extreme(step: Step) -> Value:
    """It reduces one axis. The results are indices along that, whose range a later Gather may need."""
    axis = step.get("axis", 0)
    result = _reduced(step, [axis])
    if result.place is None or result.by_place or result.cause:
        return result
    return result._replace(counts=(Count(0, (0, step.shape(0)[axis] - 1)),))


@axis_rule("CumSum CumProd")
def accumulate(step: Step) -> Value:
    return along(step, step.constants(1))


@axis_rule("Softmax LogSoftmax Hardmax")
@axis_rule("QLinearSoftmax", MICROSOFT)
def softmax(step: Step) -> Value:
    """It works along the named axis, and before opset 13 along all later ones too."""
    is_quantized = step.node.domain == MICROSOFT
    if (step.get("opset", 0) if is_quantized else step.opset) >= 13:
        return along(step, [step.get("axis", -1)])
    rank = step.rank(0)
    # Schema and kernel of the quantised form disagree about the default, so the wider one is taken.
    return along(step, range(step.get("axis", 1) % rank, rank))


@axis_rule("LpNormalization")
def normalize(step: Step) -> Value:
    return along(step, [step.get("axis", -1)])


@axis_rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(step: Step) -> list[Value]:
    """It works along the classes, and along every other axis too unless its reduction is "none"."""
    scores = from_end(step.rank(0), [1])
    targets = [scores[0], *scores[2:]]
    losses = targets if step.get("reduction", "mean") == "none" else []
    return step.carry_each({0: scores, 1: targets}, losses, scores)
