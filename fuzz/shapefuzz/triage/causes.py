"""Rules that read a cause off a contrast. The first that speaks is believed."""

import re
from collections.abc import Callable

import onnx

from hypothesis_onnx.model.graph import attribute, reads
from hypothesis_onnx.model.signature import port_of
from shapefuzz.checks.empty_output import has_empty_input
from shapefuzz.checks.evidence import Evidence
from shapefuzz.checks.symptom import Symptom
from shapefuzz.core.settings import COMPARED_KINDS
from shapefuzz.model.tracing import Trace, first_emptier, walk_back
from shapefuzz.triage import reshapes
from shapefuzz.triage.contrast import Cause, Contrast, show

DELETE_STALE_SHAPES = "delete the stale shapes: del model.graph.value_info[:]"
_SELECTING_OPS = {"NonZero", "NonMaxSuppression", "Compress", "Unique"}
_WINDOWED_OPS = {"Conv", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "LpPool"}
_SIZING_OPS = {"Resize", "Upsample", "ConvTranspose", "Pad", "Reshape", "Slice", "Expand", "Tile", "DepthToSpace"}
_FILLING_OPS = {"Expand", "ConstantOfShape", "Tile", "Range", "EyeLike"}
_JOINING_OPS = {"Concat", "Add", "Sub", "Mul", "Div", "Sum", "Where", "Max", "Min", "And", "Or", "Equal"}
_STATE_INPUTS = {"LSTM": (5, 6), "GRU": (5,), "RNN": (5,)}


def _stale_annotation(contrast: Contrast) -> Cause | None:
    symptom = contrast.evidence.symptom
    if symptom.kind != "optimizer_mismatch" and "re-use buffer" not in symptom.message:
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
                text = f"the file says that {contrast.name(maker)} gives {port}, but it gives {show(shape)}"
                return Cause(maker.name, text, DELETE_STALE_SHAPES)
    return None


def _emptied(contrast: Contrast) -> Cause | None:
    if has_empty_input(contrast.evidence.failing):
        return None

    def is_empty(name: str, trace: Trace | None = None) -> bool:
        return contrast.is_fed(name) and 0 in (contrast.shape(name, trace) or ())

    # A reduction over nothing leaves a full tensor behind, so the trail of empty ones can break.
    idle = [node.output[0] for node in contrast.upstream(*_SELECTING_OPS) if is_empty(node.output[0])]
    empty = [name for name in reversed(idle) if contrast.good and not is_empty(name, contrast.good)]
    empty += filter(is_empty, (*contrast.node.output, *reads(contrast.node)))
    if not empty or (node := first_emptier(contrast.variant, empty[0], contrast.bad)) is None:
        return None
    made = show(contrast.shape(node.output[0]))
    if node.op_type in _SELECTING_OPS:
        fix = "guard what follows with an If on the count, or pad the result to one row"
        fix = "let callers expect zero rows" if contrast.evidence.symptom.kind == "empty_output" else fix
        return Cause(node.name, f"{contrast.name(node)} finds nothing and gives {made}", fix, found_nothing=True)
    if node.op_type == "Slice" and (
        disagreement := _operands_disagree(contrast)
    ):  # it is only empty because it is short
        return disagreement
    given = show(contrast.shape(node.input[0])) if node.input else "its input"
    return Cause(node.name, f"{contrast.name(node)} shrinks {given} to the empty {made}")


def _rank_changed(contrast: Contrast) -> Cause | None:
    def differs(name: str) -> bool:
        bad, good = contrast.shape(name), contrast.shape(name, contrast.good)
        return bad is not None and good is not None and len(bad) != len(good)

    start = next(filter(differs, (*contrast.node.output, *reads(contrast.node))), None)
    if start is None or (node := walk_back(contrast.variant, start, differs)) is None:
        return None
    value = next(filter(differs, node.output), node.output[0])
    shapes = f"{show(contrast.shape(value))} in place of {show(contrast.shape(value, contrast.good))}"
    if node.op_type == "Squeeze":
        text = f"{contrast.name(node)} names no axes, so it drops every axis of size 1 and gives {shapes}"
        return Cause(node.name, text, "name the axes to drop, as in squeeze(dim)")
    how = "takes its other branch and gives" if node.op_type == "If" else "gives"
    return Cause(node.name, f"{contrast.name(node)} {how} {shapes}")


def _clamped_slice(contrast: Contrast) -> Cause | None:
    for node in contrast.upstream("Slice"):
        if len(node.input) < 3 or contrast.is_fed(node.input[0]) or not contrast.is_fed(node.input[2]):
            continue
        shape, ends = contrast.shape(node.input[0]) or (), contrast.numbers(node.input[2]) or []
        axes = contrast.numbers(node.input[3]) if len(node.input) > 3 else None
        for axis, end in zip(axes or range(len(ends)), ends, strict=False):
            if -len(shape) <= axis < len(shape) and shape[axis] < end < 2**31 - 1:
                text = f"{contrast.name(node)} asks for {end} entries of a table that has {shape[axis]}, and clamps"
                return Cause(node.name, f"{text}; this is a limit of the model, not a baked size")
    return None


def _table_end(contrast: Contrast) -> Cause | None:
    node = contrast.node
    if node.op_type != "Gather" or contrast.is_fed(node.input[0]) or not (shape := contrast.shape(node.input[0])):
        return None
    rows = shape[attribute(node, "axis", 0) % len(shape)]
    text = f"{contrast.name(node)} reads past the end of a table of {rows} rows"
    return Cause(node.name, f"{text}; this is a limit of the model, not a baked size")


def _too_small(contrast: Contrast) -> Cause | None:
    node = contrast.node
    shape = contrast.shape(node.input[0]) if node.input else None
    if contrast.evidence.symptom.kind != "error" or not shape or 0 in shape:
        return None
    good = contrast.shape(node.input[0], contrast.good) or ()
    if node.op_type in _WINDOWED_OPS and len(good) == len(shape) and shape[2:] < good[2:]:
        weights = contrast.shape(node.input[1]) if len(node.input) > 1 else None
        kernel = attribute(node, "kernel_shape") or (weights or ())[2:]
        return Cause(node.name, f"{contrast.name(node)} gets {show(shape)}, too small for its kernel {show(kernel)}")
    if node.op_type == "TopK" and len(node.input) > 1 and (count := contrast.numbers(node.input[1])):
        size = shape[attribute(node, "axis", -1) % len(shape)]
        text = f"{contrast.name(node)} asks for the best {count[0]} of only {size}"
        return Cause(node.name, text, "limit k to the size of that axis with a Min")
    if node.op_type == "Pad" and attribute(node, "mode") == b"reflect":
        return Cause(node.name, f"{contrast.name(node)} reflects more entries than {show(shape)} has")
    if node.op_type == "Squeeze":
        text = f"{contrast.name(node)} drops an axis of {show(shape)} that was 1 when the model was traced"
        return Cause(node.name, text, "keep that axis, or export again with a size above 1 there")
    return None


def _baked_operand(contrast: Contrast) -> Cause | None:
    node = contrast.node
    places = _STATE_INPUTS.get(node.op_type, range(len(node.input)) if node.op_type in _JOINING_OPS else ())
    moved = [name for name in node.input if contrast.shape(name) != contrast.shape(name, contrast.good)]
    if contrast.evidence.symptom.kind != "error" or not contrast.good or not moved:
        return None
    for name in (node.input[place] for place in places if place < len(node.input)):
        if name and not contrast.is_fed(name) and (shape := contrast.shape(name)):
            what = "initial state" if node.op_type in _STATE_INPUTS else "operand"
            text = f"{contrast.name(node)} has a constant {what} of shape {show(shape)}, which does not follow"
            fix = "build it from the input's shape when you export" if node.op_type != "Add" else None
            follows = show(contrast.shape(moved[0]))
            if (maker := _constant_maker(contrast, name)) is None:
                return Cause(node.name, f"{text} {follows}", fix)
            made = show(contrast.shape(maker.output[0]))
            return Cause(
                maker.name, f"{contrast.name(maker)} always gives {made}, which does not follow {follows}", fix
            )
    return None


def _constant_maker(contrast: Contrast, value: str) -> onnx.NodeProto | None:
    """The nearest node that makes a constant in the shape that it is told."""
    behind = contrast.graph.ancestors([value])
    return next((node for node in contrast.upstream(*_FILLING_OPS) if node.output[0] in behind), None)


def _baked_trip_count(contrast: Contrast) -> Cause | None:
    graph, passing = contrast.evidence.variant.graph, contrast.evidence.passing or {}
    sizes = {size for value in passing.values() for size in getattr(value, "shape", ())}
    for holder, _ in reversed(graph.scope[contrast.node.name]):
        loop = graph.nodes[holder]
        if loop.op_type != "Loop" or (turns := graph.scalar(loop.input[0])) not in sizes:
            continue
        if attribute(loop, "body").input[0].name in graph.ancestors(graph.nodes[contrast.node.name].input[1:]):
            text = f"{contrast.name(loop)} always takes {turns:.0f} turns"
            return Cause(holder, text, "take the number of turns from the input's shape when you export")
    return None


def _stopped_following(contrast: Contrast) -> Cause | None:
    """An output has the same size under both inputs, since a node on the way gives one shape whatever it gets."""
    symptom = contrast.evidence.symptom
    if symptom.kind != "output_shape" or not isinstance(symptom.detail.get("dim"), str) or not contrast.good:
        return None
    for node in contrast.upstream(*_SIZING_OPS):
        (given, was_given), (made, was_made) = (
            (contrast.shape(name), contrast.shape(name, contrast.good)) for name in (node.input[0], node.output[0])
        )
        if made and given != was_given and made == was_made:
            text = f"{contrast.name(node)} gives {show(made)} for {show(given)}, just as it does for {show(was_given)}"
            return Cause(node.name, text, "if that size was traced, compute it from the input's shape when you export")
    return None


def _operands_disagree(contrast: Contrast) -> Cause | None:
    node = contrast.node
    operands = [name for name in node.input if contrast.is_fed(name) and contrast.shape(name) is not None]
    if contrast.evidence.symptom.kind != "error" or node.op_type not in _JOINING_OPS or len(operands) < 2:
        return None
    makers = {name: _shape_maker(contrast, name) for name in operands}
    for other in contrast.upstream(*_SIZING_OPS):
        if name := next((name for name, maker in makers.items() if maker and maker.name == other.name), None):
            rest = next(show(contrast.shape(operand)) for operand in operands if operand != name)
            text = f"{contrast.name(other)} gives {show(contrast.shape(name))}, which must fit {rest}"
            upsamples = other.op_type in ("Resize", "Upsample", "ConvTranspose")
            return Cause(
                other.name, text, "resize to the other tensor's own shape, or pad the input" if upsamples else None
            )
    return None


def _shape_maker(contrast: Contrast, value: str) -> onnx.NodeProto | None:
    """The node that gave a value its trailing sizes. Convolutions on the way change only the channels."""
    shape = contrast.shape(value) or ()
    kept = slice(2 if len(shape) > 3 else 0, None)

    def is_alike(name: str) -> bool:
        return contrast.is_fed(name) and (contrast.shape(name) or ())[kept] == shape[kept]

    node = contrast.graph.producer.get(value)
    while node and node.op_type not in _SIZING_OPS and (source := next(filter(is_alike, node.input), None)):
        node = contrast.graph.producer.get(source)
    return node


def _moved_batch(contrast: Contrast) -> Cause | None:
    symptom = contrast.evidence.symptom
    if symptom.kind == "batch_mixing" and contrast.node.op_type == "Reshape":
        given, made = (show(contrast.shape(name)) for name in (contrast.node.input[0], contrast.node.output[0]))
        text = f"{contrast.name(contrast.node)} reads {given} as {made}, which moves values between samples"
        return Cause(contrast.node.name, text, "if axes are meant to change places, transpose first")
    if symptom.kind != "batch_mixing" or (mover := contrast.graph.nodes.get(symptom.origin or "")) is None:
        return None
    text = f"{contrast.name(mover)} puts the batch on an axis that {contrast.name(contrast.node)} works along"
    return Cause(mover.name, text)


def _left_in_training(contrast: Contrast) -> Cause | None:
    if contrast.evidence.symptom.kind != "batch_mixing" or not attribute(contrast.node, "training_mode"):
        return None
    text = f"{contrast.name(contrast.node)} is in training mode, and takes its statistics from the batch"
    return Cause(contrast.node.name, text, "call model.eval() before you export")


def _stale_output(contrast: Contrast) -> Cause | None:
    symptom = contrast.evidence.symptom
    if symptom.kind != "output_shape" or (declared := symptom.detail.get("dim")) is None:
        return None
    if has_empty_input(contrast.evidence.failing):
        return None
    if isinstance(declared, str):
        text = (
            f"axis {symptom.detail['axis']} of {symptom.output!r} is called {declared!r}, but does not follow that dim"
        )
        return Cause(contrast.node.name, text, "if that is meant, give the axis a name of its own when you export")
    text = f"the {declared} in the declared shape of {symptom.output!r} is left over from tracing"
    return Cause(contrast.node.name, text, f"give axis {symptom.detail['axis']} of that output a name when you export")


_RULES: tuple[Callable[[Contrast], Cause | None], ...] = (
    reshapes.two_wildcards,
    _stale_annotation,
    _emptied,
    reshapes.ambiguous_wildcard,
    _rank_changed,
    _clamped_slice,
    _table_end,
    reshapes.baked_target,
    _too_small,
    _baked_operand,
    _operands_disagree,
    _baked_trip_count,
    _stopped_following,
    _stale_output,
    _left_in_training,
    _moved_batch,
    reshapes.folded_first_axis,
)


def _interface_cause(symptom: Symptom, node: str, op: str) -> Cause | None:
    name, aspect = symptom.detail["port"], symptom.detail["aspect"]
    if aspect == "name" and op in ("Dropout", "Identity"):
        return Cause(node, f"the runtime removes the {op} next to it, and the name goes too", f"take that {op} out")
    if aspect == "layout":
        spelt = re.sub(r"\W", "_", name.replace(":", "__"))
        missed = f"; it respells the name as {spelt!r}, so an option that names {name!r} can miss" * (spelt != name)
        fix = "convert again with that layout kept (onnx2tf: -kat)" + ", under a name without punctuation" * bool(
            missed
        )
        return Cause(node, f"the converter moves axis 1 of each input to the end{missed}", fix)
    return None


def find_cause(evidence: Evidence) -> Cause | None:
    symptom = evidence.symptom
    if symptom.node and symptom.kind == "interface":
        return _interface_cause(symptom, symptom.node, evidence.variant.graph.nodes[symptom.node].op_type)
    if symptom.node is None or symptom.kind in COMPARED_KINDS:
        return None
    contrast = Contrast(evidence, symptom.node)
    cause = next(filter(None, (rule(contrast) for rule in _RULES)), None)
    return cause if cause and cause.node in evidence.variant.graph.nodes else None
