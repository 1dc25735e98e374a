"""Causes that lie in a false shape which the file states, and the runtime believes."""

from copy import deepcopy
from typing import NamedTuple

import onnx

from hypothesis_onnx.model.graph import graphs_in
from hypothesis_onnx.model.signature import Declared, port_of, runtime_shape
from shapefuzz.checks.runner import CheckRunner
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Raised, Shape, Symptom
from shapefuzz.core.verdicts import Pass
from shapefuzz.triage.causes.contrast import Contrast

# What ONNX Runtime says when two values that the file calls alike do not fit the same buffer.
_SHARED_BUFFER = "re-use buffer"


class _FalseShape(NamedTuple):
    value: str
    # The type as the file states it, the real shape, and the stated shape in numbers.
    stated: str
    shape: Shape
    expected: Shape


def false_stored_shape(contrast: Contrast) -> Cause | None:
    """Name the first node whose result is not as the file states, if the input passes once that is put right."""
    if not _may_trust_the_file(contrast.symptom):
        return None
    false = _first_false_shape(contrast)
    if false is None:
        return None
    node, model = contrast.graph.producer[false.value].name, contrast.oracle.variant.model
    told = (false.stated, false.shape, false.expected)
    if _passes(contrast, _without_stored_shapes(model)):
        return Cause(Why.STALE_STORED_SHAPE, node, told)
    # Left to itself, the runtime's shape inference may make the same mistake as the exporter's.
    axes = [axis for axis, size in enumerate(false.shape) if size != false.expected[axis]]
    if _passes(contrast, _with_own_names(model, false.value, axes)):
        return Cause(Why.STALE_STORED_AXES, node, told)
    return None


def shared_dim_name(contrast: Contrast) -> Cause | None:
    """Blame a name, such as "?", that two axes of the inputs share though their sizes differ.

    It only looks like no name. The runtime takes those axes for equal.
    """
    if not _may_trust_the_file(contrast.symptom):
        return None
    model = contrast.oracle.variant.model
    first_uses: dict[str, tuple[str, int]] = {}
    for value in model.graph.input:
        stated, shape = runtime_shape(value.type.tensor_type) or (), contrast.shape(value.name) or ()
        for name, size in zip(stated, shape, strict=False):
            if not isinstance(name, str):
                continue
            first_input, first_size = first_uses.setdefault(name, (value.name, size))
            if size != first_size:
                cause = Cause(
                    Why.SHARED_DIM_NAME, contrast.node.name, (name, first_input, first_size, value.name, size)
                )
                return cause if _passes(contrast, _without_dim_name(model, name)) else None
    return None


def _may_trust_the_file(symptom: Symptom) -> bool:
    """Whether the symptom is one that a runtime shows when it believes a false shape."""
    is_buffer_error = isinstance(symptom, Raised) and _SHARED_BUFFER in symptom.message
    return is_buffer_error or symptom.kind == "optimizer_mismatch"


def _first_false_shape(contrast: Contrast) -> _FalseShape | None:
    """Return the first inner value whose real shape contradicts the one that the file states for it."""
    graph = contrast.graph.model.graph
    stated = {value.name: port_of(value) for value in (*graph.input, *graph.value_info)}
    # A name means the size that it has where it is first used.
    meanings: dict[str, int] = {}
    for value in graph.input:
        _as_stated(stated[value.name].shape or (), contrast.shape(value.name) or (), meanings)  # it fills `meanings`
    for node in graph.node:
        for name in node.output:
            port, shape = stated.get(name), contrast.shape(name)
            if port is None or not port.shape or shape is None:
                continue
            expected = _as_stated(port.shape, shape, meanings)
            if expected != shape:
                return _FalseShape(name, str(port), shape, expected)
    return None


def _as_stated(stated: tuple[Declared, ...], shape: Shape, meanings: dict[str, int]) -> Shape:
    """Return the stated shape in numbers, and note the meaning of each name that is new."""
    sizes = []
    for declared, size in zip(stated, shape, strict=False):
        if isinstance(declared, str):
            sizes.append(meanings.setdefault(declared, size))
        else:
            sizes.append(size if declared is None else declared)
    return tuple(sizes) if len(stated) == len(shape) else shape


def _without_stored_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy that states no shapes for inner values. If the fault then goes, one of them was its cause."""
    edited = deepcopy(model)
    for graph in graphs_in(edited.graph):
        del graph.value_info[:]
    return edited


def _with_own_names(model: onnx.ModelProto, value: str, axes: list[int]) -> onnx.ModelProto:
    """Return the model with these axes of a value stated under names that nothing else has.

    The runtime can then assume nothing of their sizes. If the fault goes, the stated sizes were its cause.
    """
    edited = deepcopy(model)
    for graph in graphs_in(edited.graph):
        for stated in graph.value_info:
            if stated.name == value:
                for axis in axes:
                    stated.type.tensor_type.shape.dim[axis].dim_param = f"{value}:{axis}"
    return edited


def _without_dim_name(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """Return a copy in which no axis has this name. If the fault then goes, the shared name was its cause."""
    edited = deepcopy(model)
    for graph in graphs_in(edited.graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param == name:
                    dim.ClearField("dim_param")
    return edited


def _passes(contrast: Contrast, model: onnx.ModelProto) -> bool:
    """Whether an edited model passes the symptom's check on the failing input.

    The size rules do not model what a runtime makes of stated shapes, so these edits are tried in the runtime.
    """
    oracle = contrast.oracle
    checks = CheckRunner(oracle.variant.edited(model), [contrast.symptom.kind], oracle.checks.criteria)
    return all(isinstance(verdict, Pass) for verdict in checks.verdicts(contrast.failing_feed).values())
