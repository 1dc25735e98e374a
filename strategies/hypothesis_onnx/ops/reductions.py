"""Operators that sum or search along axes.

A tensor's pattern is one formula for all its elements in terms of their position (see shapes/elements.py).
"""

import dataclasses
import functools

from hypothesis_onnx.ops.elementwise import arithmetic, fitted
from hypothesis_onnx.ops.indexing import indices_below
from hypothesis_onnx.ops.ranges import require_index
from hypothesis_onnx.ops.table import operator_of, rule
from hypothesis_onnx.ops.values import AXES, Clue, Context, Use, index_below, measures, positive
from hypothesis_onnx.shapes.conditions import all_of, at_most
from hypothesis_onnx.shapes.elements import Element, counts_trips, extent, position, varies
from hypothesis_onnx.shapes.node import Node, same_shape
from hypothesis_onnx.shapes.reals import whole
from hypothesis_onnx.shapes.refusals import EmptyOperand
from hypothesis_onnx.shapes.sizes import Expr, product
from hypothesis_onnx.shapes.tensors import Origin, Shape, Tensor, UnknownError, replaced

_FOLDS = {"ReduceSum": "add", "ReduceProd": "mul", "ReduceMin": "min", "ReduceMax": "max"}


def _reduced(node: Node, data: Tensor, axes: list[int]) -> Shape:
    """Return the shape that is left when these axes are reduced: they become 1 with `keepdims`, and else go."""
    if node.get("keepdims", 1):
        return tuple(1 if axis in axes else size for axis, size in enumerate(data.dims))
    return tuple(size for axis, size in enumerate(data.dims) if axis not in axes)


def _summed_mask(use: Use, context: Context) -> Clue | None:
    """Recognise a mask that must be all ones, because a later node needs its sum to be large enough.

    That is so where the sum is an attention's total length, or an index that a sum of 1 would make negative.
    """
    if not use.is_plain or context.port.is_float or not use.node.output:
        return None
    for later in context.follow(use.node.output[0]):
        # A sum of a sum is not followed, as a loop could feed it back for ever.
        readers = [read for read in operator_of(later.node).takes.get(later.position, ()) if read is not _summed_mask]
        kinds = {clue.kind for read in readers if (clue := read(later, context))}
        index_at_a_sum_of_one = later.flow.scale + later.flow.offset
        if "total" in kinds or ("index" in kinds and index_at_a_sum_of_one < 0):
            return Clue("mask", low=1)  # no element may be 0
    return None


def _summed_for_a_log(use: Use, context: Context) -> Clue | None:
    """Ask for positive values where their sum goes into a Log, which is ReduceLogSum written as two nodes."""
    readers = use.graph.consumers.get(use.node.output[0], ()) if use.node.output else ()
    return positive(use, context) if any(node.op_type == "Log" for node, _ in readers) else None


@rule("ReduceSum", traits=("spans axis",), takes={0: (_summed_mask, _summed_for_a_log), 1: AXES})
@rule("ReduceMean", traits=("spans axis", "needs entries"), takes={1: AXES})
@rule("ReduceMin ReduceMax", traits=("spans axis", "needs entries"), takes={1: AXES}, passes=measures)
@rule("ReduceLogSum", traits=("spans axis",), takes={0: positive, 1: AXES})
@rule("ReduceProd ReduceL1 ReduceL2 ReduceLogSumExp ReduceSumSquare", traits=("spans axis",), takes={1: AXES})
def reduce(node: Node, data: Tensor, axes: Tensor | None = None) -> Tensor:
    """Reduce the named axes, or all if none is named. Sums, products, minima and maxima of sizes are followed."""
    if not data.rank and node.constants(axes, "axes"):
        raise UnknownError  # refused on loading if the rank is known then, and else let pass
    places = node.axes(data, axes)
    if not places and node.get("noop_with_empty_axes"):
        return data.like()
    places = places or list(range(data.rank))
    shape = _reduced(node, data, places)
    if node.proto.op_type not in _FOLDS or data.origin is Origin.GIVEN:
        return data.like(shape)
    folded = _folded(node, data, places)
    via_double = node.proto.op_type in ("ReduceProd", "ReduceSum")
    return data.following(shape, fitted(node, folded, data.element_type, via_double))


def _folded(node: Node, data: Tensor, axes: list[int]) -> Element:
    """Return the value that every element of a sum, product, minimum or maximum has, or None if it is not known."""
    name, pattern = _FOLDS[node.proto.op_type], data.general
    is_one_value = all(size == 1 for axis, size in enumerate(data.dims) if axis not in axes)
    if is_one_value and data.contents and None not in data.contents:
        return functools.reduce(arithmetic(name, data.element_type), data.contents)
    if not isinstance(pattern, int | Expr) or counts_trips(pattern):
        return None
    if name == "add" and not varies(pattern):
        return pattern * product(data.dims[axis] for axis in axes)
    if name in ("min", "max") and is_one_value:
        ends = extent(pattern, data.dims, node.facts)
        if ends and ends.is_reached:
            node.unsure_if_empty(data)
            return ends.low if name == "min" else ends.high
    return None


@rule("ArgMax ArgMin", traits=("discontinuous", "spans axis", "ranks"))
def arg_extreme(node: Node, data: Tensor) -> Tensor:
    """Reduce one axis to an index into it. The kernel refuses empty data, unless the result is empty too."""
    if not data.rank:
        raise UnknownError
    axis = node.axis(node.get("axis", 0), data.rank)
    found = indices_below(data.dims[axis], _reduced(node, data, [axis]))
    node.require(~data.is_empty | found.is_empty, why=EmptyOperand(data.dims))
    return found


@rule("CumSum", traits=("spans axis",), takes={0: _summed_mask, 1: AXES})
@rule("CumProd", takes={1: AXES})
def cumulative_sum(node: Node, data: Tensor, axis: Tensor) -> Tensor:
    """Keep the shape. The running sums of one repeated number are followed, as models count positions by a mask's."""
    place = node.axis(node.constants(axis)[0], data.rank) - data.rank
    each = whole(data.general) if isinstance(data.general, float) else data.general
    if not isinstance(each, int | Expr) or varies(each) or node.proto.op_type == "CumProd":
        return data.like()
    before = data.dims[place] - 1 - position(place) if node.get("reverse") else position(place)
    # Sums of the caller's numbers grow with the axis, so they cannot be taken for valid indices.
    sums = data.like() if data.origin is Origin.GIVEN else data
    return sums.following(data.dims, fitted(node, each * (before + 1 - node.get("exclusive", 0)), data.element_type))


@rule("Softmax", traits=("attends", "keeps masking", "spans axis"))
@rule("LogSoftmax", traits=("keeps masking", "spans axis"))
@rule("Hardmax", traits=("discontinuous",))
@rule("LpNormalization", traits=("amplifies", "spans axis"))
def softmax(node: Node, data: Tensor) -> Tensor:
    """Keep the shape. The only demand is that the axis exists."""
    if data.shape is None:
        node.may_fail()
    else:
        default_axis = 1 if node.opset < 13 and node.proto.op_type != "LpNormalization" else -1
        node.axis(node.get("axis", default_axis), data.rank)
    return data.like()


def _label(use: Use, context: Context) -> Clue:
    """Limit labels to the classes, and keep them above 0 if that one is ignored.

    With nothing but ignored labels, the mean would divide by zero.
    """
    clue = index_below(use, context.dim(use.operand(0), 1))
    return dataclasses.replace(clue, low=1) if use.get("ignore_index", -1) == 0 else clue


@rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", takes={1: _label, 2: positive})
def loss(node: Node, scores: Tensor, labels: Tensor, weights: Tensor | None = None) -> list[Tensor]:
    """Give one loss, or one for each label. Scores are [batch, classes, ...], and labels have the other axes.

    The runtime expands these into other operators, which let some mismatches pass. Nothing is predicted for those.
    """
    node.unsure_if_empty(scores, labels)
    node.require(all_of(map(at_most, labels.dims, replaced(scores.dims, 1))))
    node.unsure_if(~same_shape(labels.dims, replaced(scores.dims, 1)))
    if weights:
        node.unsure_if(~same_shape(weights.dims, scores.dims[1:2]))
    require_index(node, labels, scores.dims[1], kind="error" if node.get("ignore_index") is None else "unsure")
    return [scores.like(labels.dims if node.get("reduction") == "none" else ()), scores.like()]
