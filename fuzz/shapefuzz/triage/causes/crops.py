"""The cause of a branch that has stopped following the input: a crop whose bounds were traced."""

from collections.abc import Mapping

import onnx

from hypothesis_onnx.shapes.sizes import Size, evaluate, variables
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Shape
from shapefuzz.triage.causes.contrast import Contrast

# Two sizes far past any traced one, and short of the largest int32, which exporters write for "to the end".
_FAR_SIZES = (1 << 20, 1 << 21)


def is_bounded(formula: "Size | None") -> bool:
    """Whether a size is known, and stays the same however large the inputs get."""
    if formula is None:
        return False
    far, farther = (evaluate(formula, dict.fromkeys(variables(formula), size)) for size in _FAR_SIZES)
    return bool(far == farther)


def constant_crop(contrast: Contrast, value: str, wanted: Mapping[int, int], other: Shape) -> Cause | None:
    """Name a Slice with constant bounds in front of a value, if other bounds would give that value the wanted sizes.

    `other` is the shape that the value has to go with. Each side of a picture may have a Slice of its own, so all
    are changed together.
    """
    shape, behind = contrast.shape(value) or (), contrast.graph.ancestors([value], by_value=True)
    cropped: set[int] = set()
    results: dict[str, Shape] = {}
    causes = []
    for node in contrast.upstream("resizes"):
        made = contrast.shape(node.output[0]) or ()
        if node.output[0] not in behind or len(made) != len(shape):
            continue
        bounds = {axis: pair for axis, pair in _bounds_that_stall(contrast, node).items() if axis in wanted}
        if not bounds:
            continue
        cropped.update(bounds)
        changes = {axis: wanted[axis] - shape[axis] for axis in cropped}
        results[node.output[0]] = tuple(size + changes.get(axis, 0) for axis, size in enumerate(made))
        causes.append(Cause(Why.CONSTANT_BOUNDS, node.name, (*bounds[min(bounds)], contrast.node.name, shape, other)))
    return causes[0] if causes and contrast.is_cured_by_shapes(results) else None


def _bounds_that_stall(contrast: Contrast, node: onnx.NodeProto) -> dict[int, tuple[int, int]]:
    """Return the constant start and end for each axis that follows the input in front of a Slice, and not behind it.

    Such bounds were most likely traced from a size, and are why the result has stopped growing.
    """
    if node.op_type != "Slice" or len(node.input) < 3 or any(map(contrast.is_fed, node.input[1:])):
        return {}
    given, made = contrast.formulas(node.input[0]), contrast.formulas(node.output[0])
    starts, ends = contrast.numbers(node.input[1]) or [], contrast.numbers(node.input[2]) or []
    has_axes = len(node.input) > 3 and node.input[3]
    axes = contrast.numbers(node.input[3]) if has_axes else list(range(len(starts)))
    bounds = {}
    for axis, start, end in zip(axes or (), starts, ends, strict=False):
        # A slice from the end, such as the last 12 steps, is a window that moves with the input.
        is_from_the_front = start >= 0 and end >= 0
        if given and made and is_from_the_front and is_bounded(made[axis]) and not is_bounded(given[axis]):
            bounds[axis % len(given)] = (start, end)
    # Where it takes the whole axis, its bounds have no part in this failure.
    before, after = contrast.shape(node.input[0]) or (), contrast.shape(node.output[0]) or ()
    return {axis: pair for axis, pair in bounds.items() if before[axis] != after[axis]}
