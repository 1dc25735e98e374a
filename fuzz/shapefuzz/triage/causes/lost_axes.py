"""Causes that lie in a tensor which has become empty, or has another number of axes than usual."""

import functools
import itertools
from collections.abc import Iterator

import onnx

from hypothesis_onnx.model.graph import attribute, reads
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.shapes import refusals
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Misdeclared, Shape
from shapefuzz.model.tracing import walk_back
from shapefuzz.triage.causes.contrast import Contrast

# These ask for one exact size. Most other sizes would be refused too, so that it is 0 is beside the point.
_ASK_FOR_ONE_SIZE = (refusals.WrongWidth, refusals.WrongShape, refusals.PartsMisfit)


def nothing_selected(contrast: Contrast) -> Cause | None:
    """Name the node that selects by value and finds nothing, if the failing node's empty tensor goes back to it."""
    emptier = _emptier(contrast)
    if emptier is None:
        return None
    # A later node may make its own empty tensor from the count, so the trail of empty tensors can break.
    behind = contrast.graph.ancestors(emptier.output)
    for node in reversed(contrast.upstream("selects")):
        if node.output[0] in behind and _has_become_empty(contrast, node.output[0]) and _selects_data(contrast, node):
            is_returned = contrast.symptom.kind == "empty_output"
            why = Why.RETURNS_NOTHING if is_returned else Why.FINDS_NOTHING
            return Cause(why, node.name, (contrast.shape(node.output[0]),))
    return None


def _selects_data(contrast: Contrast, node: onnx.NodeProto) -> bool:
    """Whether a selecting node had anything to select from.

    Old exporters count with a NonZero of ones. That is empty only if it is given nothing to select from.
    """
    return not any(_has_become_empty(contrast, name) for name in node.input)


def emptied(contrast: Contrast) -> Cause | None:
    """Name the node that made the failing node's empty tensor out of full ones."""
    node = _emptier(contrast)
    if node is None or isinstance(contrast.refusal, _ASK_FOR_ONE_SIZE):
        return None
    made = contrast.shape(next(name for name in node.output if _has_become_empty(contrast, name)))
    if has_trait(node, "fills") or not node.input:
        return Cause(Why.MAKES_EMPTY, node.name, (made,))
    return Cause(Why.EMPTIES, node.name, (contrast.shape(node.input[0]), made))


def _emptier(contrast: Contrast) -> onnx.NodeProto | None:
    """Return the node upstream that first made the failing node's empty tensor, where no input is empty."""
    # A concatenation leaves empty parts aside, so its complaint is about the others.
    if contrast.has_empty_input or isinstance(contrast.refusal, refusals.SidesDiffer):
        return None
    is_emptied = functools.partial(_has_become_empty, contrast)
    start = next(filter(is_emptied, (*contrast.node.output, *reads(contrast.node))), None)
    node = walk_back(contrast.variant, start, is_emptied) if start else None
    # A Slice may only be cut to the length of another tensor, which was empty before it.
    while node and node.op_type == "Slice":
        behind_its_bounds = contrast.graph.ancestors(node.input[1:])
        made = (name for earlier in contrast.upstream() for name in earlier.output if name in behind_its_bounds)
        first = next(filter(is_emptied, made), None)
        if first is None:
            break
        node = contrast.graph.producer[first]
    return node


def _has_become_empty(contrast: Contrast, value: str) -> bool:
    """Whether a value is empty under the failing input, and not under the passing one."""
    is_empty = contrast.is_fed(value) and 0 in (contrast.shape(value) or ())
    return is_empty and 0 not in (contrast.passing_shape(value) or ())


def changed_rank(contrast: Contrast) -> Cause | None:
    """Name the first node whose result has another rank than under the passing input, if the rank is what matters."""

    def differs(name: str) -> bool:
        shape, usual = contrast.shape(name), contrast.passing_shape(name)
        return shape is not None and usual is not None and len(shape) != len(usual)

    start = next(filter(differs, (*contrast.node.output, *reads(contrast.node))), None)
    node = walk_back(contrast.variant, start, differs) if start else None
    if node is None:
        return None
    value = next(filter(differs, node.output))
    shape, usual = contrast.shape(value) or (), contrast.passing_shape(value) or ()
    cures = (contrast.is_cured_by_shapes({value: other}) for other in _in_usual_rank(shape, usual))
    if not any(cures) and not _rank_is_at_fault(contrast):
        return None
    if len(shape) > len(usual) and (cause := _pool_before_squeeze(contrast, node)):
        return cause
    if node.op_type == "If":
        return Cause(Why.TAKES_OTHER_BRANCH, node.name, (shape, usual))
    if node.op_type == "Squeeze" and not any(node.input[1:]) and not attribute(node, "axes"):
        # To name the axes helps only where it has dropped one too many.
        return Cause(Why.DROPS_EVERY_AXIS, node.name, (shape, usual), has_advice=len(shape) < len(usual))
    return Cause(Why.CHANGES_RANK, node.name, (shape, usual))


def _pool_before_squeeze(contrast: Contrast, squeezing: onnx.NodeProto) -> Cause | None:
    """Name the pool before a squeeze, if it gives one window for the passing input and several for the failing one.

    PyTorch exports squeeze() as a Squeeze, and squeeze(dim) as an If.
    """
    for name in reads(squeezing):
        pool = contrast.graph.producer.get(name)
        if pool is None or not has_trait(pool, "slides window") or has_trait(pool, "convolves"):
            continue
        made, usual = contrast.shape(name) or (), contrast.passing_shape(name) or ()
        if usual[2:].count(1) > made[2:].count(1):
            return Cause(Why.FIXED_WINDOW, pool.name, (made, (*made[:2], *usual[2:])))
    return None


def _rank_is_at_fault(contrast: Contrast) -> bool:
    """Whether the complaint is about the rank itself, so that no edit is needed to show it."""
    if isinstance(contrast.symptom, Misdeclared):
        return contrast.symptom.axis is None
    return isinstance(contrast.refusal, refusals.WrongRank)


def _in_usual_rank(shape: Shape, usual: Shape) -> Iterator[Shape]:
    """Yield the shape with axes of size 1 added or dropped until it has the usual rank, and then the usual shape.

    If the failing input runs with one of these in the shape's place, the change of rank is the cause.
    """
    long_axes = [size for size in shape if size != 1]
    for places in itertools.combinations(range(len(usual)), len(long_axes)):
        sizes = dict(zip(places, long_axes, strict=True))
        yield tuple(sizes.get(axis, 1) for axis in range(len(usual)))
    yield usual
