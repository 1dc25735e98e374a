"""Causes that lie in a table that is too short, or in a constant from which indices are computed."""

import onnx

from hypothesis_onnx.model.graph import attribute, int_attribute
from hypothesis_onnx.ops import has_trait, rule_for
from hypothesis_onnx.semantics.values import Cutoff
from hypothesis_onnx.shapes.concrete import Edit, ShapeRunner, input_tensors
from hypothesis_onnx.shapes.refusals import IndexOutside
from hypothesis_onnx.shapes.tensors import Tensor
from shapefuzz.core.causes import Cause, Why, cause_of_cutoff, facts
from shapefuzz.core.symptoms import Misdeclared, Shape
from shapefuzz.triage.causes.contrast import Contrast

# Exporters write "to the end" as the largest int32, or more.
_TO_THE_END = 2**31 - 1


def end_of_table(contrast: Contrast) -> Cause | None:
    """Name the failing Gather if it reads a constant table.

    Such a lookup is refused for one reason only, so the indices need not be known.
    """
    node = contrast.node
    if not _reads_whole_rows(contrast, node) or contrast.is_fed(node.input[0]):
        return None
    shape, axis = contrast.shape(node.input[0]), int_attribute(node, "axis")
    if not shape or not -len(shape) <= axis < len(shape):
        return None
    return Cause(Why.READS_PAST_TABLE, node.name, (shape[axis],))


def _reads_whole_rows(contrast: Contrast, node: onnx.NodeProto) -> bool:
    """Whether a node looks up entries along one axis, as a Gather does, or a GatherND with one number to an index."""
    if node.op_type == "GatherND":
        return (contrast.shape(node.input[1]) or ())[-1:] == (1,) and not int_attribute(node, "batch_dims")
    return node.op_type == "Gather"


def end_of_fused_table(contrast: Contrast) -> Cause | None:
    """Name a fused node whose size rule says that it reads past the last row of one of its constant tables."""
    node, refusal = contrast.node, contrast.refusal
    if not has_trait(node, "has tables") or not isinstance(refusal, IndexOutside):
        return None
    for name in node.input:
        shape = contrast.shape(name) or ()
        if len(shape) == 2 and not contrast.is_fed(name) and shape[0] == refusal.high + 1:
            return Cause(Why.READS_PAST_TABLE, node.name, (shape[0],))
    return None


def clamped_table(contrast: Contrast) -> Cause | None:
    """Name a Slice that asks for more of a constant table than there is, if getting it all would cure the input."""
    causes: list[Cause] = []
    full_results: dict[str, Shape] = {}
    for node in reversed(contrast.upstream("resizes")):
        overrun = _overrun(contrast, node)
        if overrun is None:
            continue
        axis, start, end = overrun
        rows = (contrast.shape(node.input[0]) or ())[axis]
        # A window around the middle of a table can overrun both ends, and its start is then negative.
        cause = Cause(Why.CLAMPS_TO_TABLE, node.name, (end - min(start, 0), rows))
        asked_for = list(contrast.shape(node.output[0]) or ())
        asked_for[axis] = end - start
        full_result = {node.output[0]: tuple(asked_for)}
        if contrast.is_cured_by_shapes(full_result):
            return cause
        # A square table, such as a causal mask, is too short on both of its sides.
        square = tuple(end - start if size == rows else size for size in asked_for)
        if asked_for.count(rows) == 1 and contrast.is_cured_by_shapes({node.output[0]: square}):
            return cause
        causes.append(cause)
        full_results |= full_result
    # Tables often come in pairs, such as sines and cosines.
    if len(causes) > 1 and contrast.is_cured_by_shapes(full_results):
        return causes[0]
    return None


def _overrun(contrast: Contrast, node: onnx.NodeProto) -> tuple[int, int, int] | None:
    """Return the axis, start and end, if this is a Slice of a constant whose computed end lies past the last entry."""
    if node.op_type != "Slice" or len(node.input) < 3 or contrast.shape(node.output[0]) is None:
        return None
    table, starts, ends, *others = node.input
    if contrast.is_fed(table) or not contrast.is_fed(ends):
        return None
    shape = contrast.shape(table) or ()
    firsts, lasts = contrast.numbers(starts) or [], contrast.numbers(ends) or []
    axes = contrast.numbers(others[0]) if others and others[0] else range(len(lasts))
    for axis, start, end in zip(axes or (), firsts, lasts, strict=False):
        if -len(shape) <= axis < len(shape) and max(shape[axis], start) < end < _TO_THE_END:
            return axis, start, end
    return None


def baked_strides(contrast: Contrast) -> Cause | None:
    """Name the largest constant that positions are multiplied by, if such strides take the indices out of range.

    An outer stride is the product of the sizes inside it. So if any stride was traced from a size, the largest was.
    """
    node, refusal = contrast.node, contrast.refusal
    if not isinstance(refusal, IndexOutside) or len(node.input) < 2 or not contrast.is_fed(node.input[0]):
        return None
    behind_indices = contrast.graph.ancestors([node.input[1]], by_value=True)
    strides: dict[str, int] = {}
    without_strides: dict[tuple[str, int], Tensor] = {}
    for other in contrast.upstream("multiplies"):
        if other.op_type != "Mul" or other.output[0] not in behind_indices:
            continue
        if (place := _place_of_stride(contrast, other)) is not None:
            stride = contrast.failing.tensors[other.input[place]]
            strides[other.name] = (contrast.numbers(other.input[place]) or [1])[0]
            without_strides[other.name, place] = stride.following(stride.dims, 1)
    if not strides or not contrast.cures(Edit(without_strides)):
        return None
    largest = max(strides, key=strides.__getitem__)
    return Cause(Why.CONSTANT_STRIDE, largest, facts(strides[largest], node.name, refusal.high + 1))


def _place_of_stride(contrast: Contrast, product: onnx.NodeProto) -> int | None:
    """Return which operand is a constant stride, if the other one is a list of positions and no single size.

    In `row * 64 + column` the 64 is such a stride. It may be a traced width, which gives wrong indices at others.
    """
    for place, (stride, positions) in enumerate((product.input, product.input[::-1])):
        numbers = contrast.numbers(stride) or []
        if contrast.is_fed(stride) or len(numbers) != 1 or numbers[0] <= 1:
            continue
        if any(formula != 1 for formula in contrast.formulas(positions)):
            return place
    return None


def unrolled_loop(contrast: Contrast) -> Cause | None:
    """Name the last step of an unrolled loop, if the input ends too soon for it, and that is why a node refuses."""
    for cutoff in contrast.proof.cutoffs:
        if cutoff.kind != "unrolled" or cutoff.dim not in contrast.changed_dims:
            continue
        if _picks_like(contrast, cutoff) or _is_cured_by_a_full_step(contrast, cutoff.node):
            return cause_of_cutoff(cutoff)
    return None


def _picks_like(contrast: Contrast, cutoff: Cutoff) -> bool:
    """Whether the failing node is a loop's last step, or reads the same constant place of another tensor."""
    node, last = contrast.node, contrast.oracle.variant.graph.nodes[cutoff.node]
    if node.name == last.name:
        return True
    if not node.op_type == last.op_type == "Gather" or contrast.is_fed(node.input[1]):
        return False
    return contrast.numbers(node.input[1]) == [cutoff.reach - 1]


def _is_cured_by_a_full_step(contrast: Contrast, step: str) -> bool:
    """Whether the failing node takes the input once a Slice before it gives what it does for the passing one."""
    for node in contrast.upstream("resizes"):
        usual = contrast.passing_shape(node.output[0])
        if node.name == step and usual and contrast.shape(node.output[0]) not in (None, usual):
            return contrast.is_cured_by_shapes({node.output[0]: usual})
    return False


def baked_window(contrast: Contrast) -> Cause | None:
    """Name a pool whose window was traced, if the input is past it and the failing node refuses the extra windows."""
    pools = [node for node in contrast.upstream("slides window") if not has_trait(node, "convolves")]
    for cutoff in contrast.proof.cutoffs:
        if cutoff.kind != "window" or contrast.point.get(cutoff.dim, 0) <= cutoff.longest:
            continue
        # Only the first such pool is a cutoff, but a mean and a maximum are often taken over the same window.
        kernel = attribute(contrast.oracle.variant.graph.nodes[cutoff.node], "kernel_shape")
        for pool in pools:
            if attribute(pool, "kernel_shape") != kernel:
                continue
            made = contrast.shape(pool.output[0]) or ()
            spans = (1, 1, *kernel)  # it slides along neither the batch nor the channels
            single = tuple(1 if span > 1 else size for size, span in zip(made, spans, strict=False))
            if made != single and contrast.is_cured_by_shapes({pool.output[0]: single}):
                if isinstance(contrast.symptom, Misdeclared):
                    return Cause(Why.MORE_ROWS, pool.name, (made, single))
                return Cause(Why.MORE_WINDOWS, pool.name, (made, single, contrast.node.name))
    return None


def baked_trip_count(contrast: Contrast) -> Cause | None:
    """Name a Loop around the failing node whose constant trip count is a size of the passing input.

    The contrast shows only a loop's first trip, so this looks at the whole model.
    """
    variant = contrast.oracle.variant
    graph, failing_node = variant.graph, contrast.node.name
    for holder, _ in reversed(graph.scope[failing_node]):
        loop = graph.nodes[holder]
        trips = graph.scalar(loop.input[0]) if loop.op_type == "Loop" else None
        sizes_now = [now for was, now in contrast.changed_dims.values() if was == trips]
        if trips is None or not sizes_now:
            continue
        runner = ShapeRunner(graph, rule_for, graph.outermost(holder).output)
        run = runner.run(input_tensors(variant.inputs, contrast.failing_feed))
        if failing_node not in run.refusals:
            continue
        count = run.tensors[loop.input[0]]
        for size in sizes_now:
            if runner.rerun(run, Edit({(holder, 0): count.following(count.dims, size)})):
                return Cause(Why.CONSTANT_TRIP_COUNT, holder, (int(trips), size))
    return None
