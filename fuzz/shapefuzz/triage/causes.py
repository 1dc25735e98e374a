"""Rules that read a cause off a contrast. The first that speaks is believed."""

import math
from collections.abc import Callable

import onnx

from hypothesis_onnx.inputs.space import has_empty_input
from hypothesis_onnx.model.graph import attribute, reads
from hypothesis_onnx.model.signature import port_of
from hypothesis_onnx.ops import names_with
from shapefuzz.checks import REFERENCE_KINDS
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.repairs import Suggestion
from shapefuzz.core.symptoms import Misdeclared, Raised, Shape
from shapefuzz.model.declared_shapes import named_sizes, promised_sizes
from shapefuzz.model.tracing import Trace, first_emptier, walk_back
from shapefuzz.search.proof import Proof
from shapefuzz.triage import reshapes
from shapefuzz.triage.contrast import Contrast
from shapefuzz.triage.evidence import Evidence

SELECTING_OPS = names_with("selects")
_WINDOWED_OPS = {"Conv", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "LpPool"}
_SIZING_OPS = {"Resize", "Upsample", "ConvTranspose", "Pad", "Reshape", "Slice", "Expand", "Tile", "DepthToSpace"}
_FILLING_OPS = {"Expand", "ConstantOfShape", "Tile", "Range", "EyeLike"}
_JOINING_OPS = {"Concat", "Add", "Sub", "Mul", "Div", "Sum", "Where", "Max", "Min", "And", "Or", "Equal"}
_STATE_INPUTS = {"LSTM": (5, 6), "GRU": (5,), "RNN": (5,)}


def _stale_annotation(contrast: Contrast) -> Cause | None:
    symptom = contrast.evidence.symptom
    if symptom.kind != "optimizer_mismatch" and not (
        isinstance(symptom, Raised) and "re-use buffer" in symptom.message
    ):
        return None
    sizes: dict[str, int] = {}
    graph = contrast.variant.model.graph
    stored = {value.name: port_of(value) for value in (*graph.input, *graph.value_info)}
    for name in [*(value.name for value in graph.input), *(name for node in graph.node for name in node.output)]:
        if name not in stored or name not in contrast.bad:
            continue
        port, shape = stored[name], contrast.shape(name) or ()
        for declared, size in zip(port.shape or (), shape, strict=False):
            expected = sizes.setdefault(declared, size) if isinstance(declared, str) else declared
            if expected not in (None, size) and (maker := contrast.graph.producer.get(name)):
                return Cause(Why.STALE_STORED_SHAPE, maker.name, (str(port), shape))
    return None


def _emptied(contrast: Contrast) -> Cause | None:
    if has_empty_input(contrast.evidence.failing):
        return None

    def is_empty(name: str, trace: Trace | None = None) -> bool:
        return contrast.is_fed(name) and 0 in (contrast.shape(name, trace) or ())

    # A reduction over nothing leaves a full tensor behind, so the trail of empty ones can break.
    idle = [node.output[0] for node in contrast.upstream(*SELECTING_OPS) if is_empty(node.output[0])]
    empty = [name for name in reversed(idle) if contrast.good and not is_empty(name, contrast.good)]
    empty += filter(is_empty, (*contrast.node.output, *reads(contrast.node)))
    if not empty or (node := first_emptier(contrast.variant, empty[0], contrast.bad)) is None:
        return None
    made = contrast.shape(node.output[0])
    if node.op_type in SELECTING_OPS:
        is_returned = contrast.evidence.symptom.kind == "empty_output"
        return Cause(Why.RETURNS_NOTHING if is_returned else Why.FINDS_NOTHING, node.name, (made,))
    if _fixed_width(contrast):  # any other width would fail too
        return None
    # A Slice may be empty only because it is short.
    if node.op_type == "Slice" and (disagreement := _operands_disagree(contrast)):
        return disagreement
    if node.op_type in ("Range", "ConstantOfShape") or not node.input:  # their first input is no data
        return Cause(Why.MAKES_EMPTY, node.name, (made,))
    return Cause(Why.EMPTIES, node.name, (contrast.shape(node.input[0]), made))


def _rank_changed(contrast: Contrast) -> Cause | None:
    def differs(name: str) -> bool:
        bad, good = contrast.shape(name), contrast.shape(name, contrast.good)
        return bad is not None and good is not None and len(bad) != len(good)

    start = next(filter(differs, (*contrast.node.output, *reads(contrast.node))), None)
    if start is None or (node := walk_back(contrast.variant, start, differs)) is None:
        return None
    value = next(filter(differs, node.output), node.output[0])
    why = {"Squeeze": Why.DROPS_EVERY_AXIS, "If": Why.TAKES_OTHER_BRANCH}.get(node.op_type, Why.CHANGES_RANK)
    return Cause(why, node.name, (contrast.shape(value), contrast.shape(value, contrast.good)))


def _clamped_slice(contrast: Contrast) -> Cause | None:
    for node in contrast.upstream("Slice"):
        if len(node.input) < 3 or contrast.is_fed(node.input[0]) or not contrast.is_fed(node.input[2]):
            continue
        shape, ends = contrast.shape(node.input[0]) or (), contrast.numbers(node.input[2]) or []
        axes = contrast.numbers(node.input[3]) if len(node.input) > 3 else None
        before = contrast.numbers(node.input[2], contrast.good) or [0] * len(ends)
        for axis, end, was in zip(axes or range(len(ends)), ends, before, strict=False):
            # One that clamps under the passing input too is not what makes the difference.
            if -len(shape) <= axis < len(shape) and was <= shape[axis] < end < 2**31 - 1:
                return Cause(Why.CLAMPS_TO_TABLE, node.name, (end, shape[axis]))
    return None


def _table_end(contrast: Contrast) -> Cause | None:
    node = contrast.node
    is_lookup = contrast.raised and node.op_type == "Gather" and not contrast.is_fed(node.input[0])
    if not is_lookup or not (shape := contrast.shape(node.input[0])):
        return None
    rows = shape[attribute(node, "axis", 0) % len(shape)]
    return Cause(Why.READS_PAST_TABLE, node.name, (rows,))


def _too_small(contrast: Contrast) -> Cause | None:
    node = contrast.node
    shape = contrast.shape(node.input[0]) if node.input else None
    if contrast.evidence.symptom.kind != "error" or not shape or 0 in shape:
        return None
    if node.op_type in _WINDOWED_OPS:
        weights = node.input[3 if node.op_type == "QLinearConv" else 1 :][:1]
        kernel = attribute(node, "kernel_shape") or (contrast.shape(weights[0]) or ())[2:]
        pads, gaps = attribute(node, "pads", [0] * 2 * len(kernel)), attribute(node, "dilations", [1] * len(kernel))
        reach = [(length - 1) * gap + 1 for length, gap in zip(kernel, gaps, strict=True)]
        padded = [size + sum(pads[axis :: len(kernel)]) for axis, size in enumerate(shape[2:])]
        is_small = not attribute(node, "auto_pad", b"").startswith(b"SAME") and any(map(int.__lt__, padded, reach))
        return Cause(Why.SMALLER_THAN_KERNEL, node.name, (shape, reach)) if is_small else None
    if node.op_type == "TopK":
        count = (contrast.numbers(node.input[1]) or [0])[0] if len(node.input) > 1 else attribute(node, "k", 0)
        size = shape[attribute(node, "axis", -1) % len(shape)]
        return Cause(Why.FEWER_THAN_K, node.name, (count, size)) if count > size else None
    if node.op_type == "Pad" and attribute(node, "mode") == b"reflect":
        pads = (contrast.numbers(node.input[1]) if len(node.input) > 1 else attribute(node, "pads")) or []
        is_short = len(pads) == 2 * len(shape) and any(map(int.__le__, shape * 2, pads))
        return Cause(Why.REFLECTS_TOO_MUCH, node.name, (shape,)) if is_short else None
    if node.op_type == "Squeeze":
        return Cause(Why.DROPS_TRACED_AXIS, node.name, (shape,))
    return None


def _misfit(contrast: Contrast, name: str) -> Shape | None:
    """The shape of another operand of the failing node that this one does not go with."""
    node, ours = contrast.node, contrast.shape(name) or ()
    for theirs in filter(None, map(contrast.shape, node.input[:1] if node.op_type in _STATE_INPUTS else node.input)):
        pairs = dict(enumerate(zip(ours[::-1], theirs[::-1], strict=False), 1))
        if node.op_type in _STATE_INPUTS:
            pairs = {back: pair for back, pair in pairs.items() if back == 2 + attribute(node, "layout", 0)}
        elif node.op_type == "Concat":
            pairs.pop(len(theirs) - attribute(node, "axis") % len(theirs), None)
        else:
            pairs = {back: pair for back, pair in pairs.items() if 1 not in pair}
        if any(one != other for one, other in pairs.values()):
            return theirs
    return None


def _baked_operand(contrast: Contrast) -> Cause | None:
    node = contrast.node
    places = _STATE_INPUTS.get(node.op_type, range(len(node.input)) if node.op_type in _JOINING_OPS else ())
    for name in (node.input[place] for place in places if place < len(node.input) and contrast.raised):
        if name and not contrast.is_fed(name) and (follows := _misfit(contrast, name)):
            shape, maker = contrast.shape(name), _constant_maker(contrast, name)
            if maker and contrast.shape(maker.output[0]) == shape:
                return Cause(Why.MAKES_CONSTANT, maker.name, (shape, follows))
            why = Why.CONSTANT_STATE if node.op_type in _STATE_INPUTS else Why.CONSTANT_OPERAND
            return Cause(why, node.name, (shape, follows))
    return None


def _constant_maker(contrast: Contrast, value: str) -> onnx.NodeProto | None:
    """The nearest node that makes a constant in the shape that it is told."""
    behind = contrast.graph.ancestors([value])
    return next((node for node in contrast.upstream(*_FILLING_OPS) if node.output[0] in behind), None)


def _fixed_width(contrast: Contrast) -> Cause | None:
    node = contrast.node
    if not contrast.raised or node.op_type not in ("MatMul", "Gemm") or contrast.is_fed(node.input[1]):
        return None
    given, weights = (contrast.shape(name) or () for name in node.input[:2])
    if not given or len(weights) != 2 or attribute(node, "transA"):
        return None
    width = weights[attribute(node, "transB", 0)]
    return Cause(Why.FIXED_WIDTH, node.name, (width, given)) if given[-1] != width else None


def _baked_parts(contrast: Contrast) -> Cause | None:
    node = contrast.node
    if not contrast.raised or node.op_type != "Split" or any(map(contrast.is_fed, node.input[1:])):
        return None
    parts = contrast.numbers(node.input[1]) if node.input[1:] else attribute(node, "split")
    shape, axis = contrast.shape(node.input[0]), attribute(node, "axis", 0)
    is_off = parts and shape and sum(parts) != shape[axis]
    return Cause(Why.CONSTANT_PARTS, node.name, (parts, axis % len(shape or ()), shape)) if is_off else None


def _baked_trip_count(contrast: Contrast) -> Cause | None:
    graph, passing = contrast.evidence.variant.graph, contrast.evidence.passing or {}
    sizes = {size for value in passing.values() for size in getattr(value, "shape", ())}
    for holder, _ in reversed(graph.scope[contrast.node.name]):
        loop = graph.nodes[holder]
        if loop.op_type != "Loop" or (turns := graph.scalar(loop.input[0])) not in sizes:
            continue
        if attribute(loop, "body").input[0].name in graph.ancestors(graph.nodes[contrast.node.name].input[1:]):
            return Cause(Why.CONSTANT_TRIP_COUNT, holder, (int(turns or 0),))
    return None


def _stopped_following(contrast: Contrast) -> Cause | None:
    """An output has the same size under both inputs, since a node on the way gives one shape whatever it gets."""
    symptom = contrast.evidence.symptom
    if not isinstance(symptom, Misdeclared) or not isinstance(symptom.dim, str) or not contrast.good:
        return None
    for node in contrast.upstream(*_SIZING_OPS):
        (given, was_given), (made, was_made) = (
            (contrast.shape(name), contrast.shape(name, contrast.good)) for name in (node.input[0], node.output[0])
        )
        if made and given != was_given and made == was_made:
            return Cause(Why.STOPS_FOLLOWING, node.name, (made, given, was_given))
    return None


def _operands_disagree(contrast: Contrast) -> Cause | None:
    node = contrast.node
    if not contrast.raised or node.op_type not in _JOINING_OPS:
        return None
    operands = [name for name in node.input if contrast.is_fed(name) and _misfit(contrast, name)]
    makers = {name: _shape_maker(contrast, name) for name in operands}
    for other in contrast.upstream(*_SIZING_OPS):
        if name := next((name for name, maker in makers.items() if maker and maker.name == other.name), None):
            upsamples = other.op_type in ("Resize", "Upsample", "ConvTranspose")
            why = Why.UPSAMPLES_TO_MISFIT if upsamples else Why.GIVES_MISFIT
            return Cause(why, other.name, (contrast.shape(other.output[0]), _misfit(contrast, name)))
    return None


def _shape_maker(contrast: Contrast, value: str) -> onnx.NodeProto | None:
    """The node that gave a value its trailing sizes. Convolutions on the way change only the channels."""
    shape = contrast.shape(value) or ()
    kept = slice(2 if len(shape) > 3 or (len(shape) == 3 and "Conv" in contrast.graph.ops) else 0, None)

    def is_alike(name: str) -> bool:
        return contrast.is_fed(name) and (contrast.shape(name) or ())[kept] == shape[kept]

    node = contrast.graph.producer.get(value)
    while node and node.op_type not in _SIZING_OPS and (source := next(filter(is_alike, node.input), None)):
        node = contrast.graph.producer.get(source)
    return node


def _before_changed_axes(contrast: Contrast, value: str) -> list[int]:
    """How many elements come before each axis that has another size under the passing input."""
    bad, good = contrast.shape(value) or (), contrast.shape(value, contrast.good) or ()
    return [math.prod(bad[:axis]) for axis, pair in enumerate(zip(bad, good, strict=False)) if pair[0] != pair[1]]


def _moved_batch(contrast: Contrast) -> Cause | None:
    symptom = contrast.evidence.symptom
    if symptom.kind == "batch_mixing" and contrast.node.op_type == "Reshape":
        given, made = contrast.node.input[0], contrast.node.output[0]
        old, new = _before_changed_axes(contrast, given), _before_changed_axes(contrast, made)
        facts = contrast.shape(given), contrast.shape(made)
        return Cause(Why.MOVES_ROWS, contrast.node.name, facts) if old and new and old != new else None
    if symptom.kind != "batch_mixing" or (mover := contrast.graph.nodes.get(symptom.origin or "")) is None:
        return None
    return Cause(Why.MOVES_BATCH, mover.name, (contrast.node.name,))


def _left_in_training(contrast: Contrast) -> Cause | None:
    if contrast.evidence.symptom.kind != "batch_mixing" or not attribute(contrast.node, "training_mode"):
        return None
    return Cause(Why.IN_TRAINING_MODE, contrast.node.name)


def _stale_output(contrast: Contrast) -> Cause | None:
    symptom = contrast.evidence.symptom
    if not isinstance(symptom, Misdeclared) or symptom.dim is None or has_empty_input(contrast.evidence.failing):
        return None
    # Broadcasting lets a size of 1 through where others raise, so the axis may well have the right name.
    kept = max(
        promised_sizes(symptom.dim, named_sizes(contrast.variant.inputs, contrast.evidence.passing or {})), default=1
    )
    if symptom.expected == (1,) and kept > 1:
        return Cause(Why.GROWS_FROM_ONE, contrast.node.name, (symptom.shape, symptom.dim, kept))
    why = Why.MISNAMED_AXIS if isinstance(symptom.dim, str) else Why.STALE_NUMBER
    return Cause(why, contrast.node.name, (symptom.axis, symptom.output, symptom.dim))


_RULES: tuple[Callable[[Contrast], Cause | None], ...] = (
    _stale_annotation,
    _emptied,
    reshapes.bad_wildcard,
    _rank_changed,
    _clamped_slice,
    _table_end,
    reshapes.baked_target,
    _too_small,
    _baked_operand,
    _operands_disagree,
    _baked_parts,
    _baked_trip_count,
    _stopped_following,
    _stale_output,
    _left_in_training,
    _moved_batch,
    reshapes.folded_first_axis,
    _fixed_width,
)


def find_cause(
    evidence: Evidence, suggestion: Suggestion | None, is_periodic: bool, proof: Proof | None = None
) -> Cause | None:
    """`is_periodic` says that every multiple of some size passes, so that size is meant and was not baked in."""
    symptom = evidence.symptom
    if symptom.cause or symptom.node is None or symptom.kind in REFERENCE_KINDS:
        return symptom.cause
    contrast = Contrast(evidence, symptom.node, suggestion, is_periodic)
    cause = next(filter(None, (rule(contrast) for rule in _RULES)), None)
    return cause if cause and cause.node in evidence.variant.graph.nodes else None
