"""Causes that lie in a false shape which the file states for an inner value."""

from copy import deepcopy

from hypothesis_onnx.model.graph import graphs_in
from hypothesis_onnx.model.signature import Declared, port_of
from shapefuzz.checks.runner import CheckRunner
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Raised, Shape
from shapefuzz.core.verdicts import Pass
from shapefuzz.triage.causes.contrast import Contrast

# What ONNX Runtime says when two values that the file calls alike do not fit the same buffer.
_SHARED_BUFFER = "re-use buffer"


def false_stored_shape(contrast: Contrast) -> Cause | None:
    """Name the first node whose result is not as the file states, if the input passes once no shapes are stated."""
    symptom = contrast.symptom
    is_buffer_error = isinstance(symptom, Raised) and _SHARED_BUFFER in symptom.message
    if symptom.kind != "optimizer_mismatch" and not is_buffer_error:
        return None
    cause = _first_false_shape(contrast)
    return cause if cause and _passes_without_stored_shapes(contrast) else None


def _first_false_shape(contrast: Contrast) -> Cause | None:
    graph = contrast.graph.model.graph
    stated = {value.name: port_of(value) for value in (*graph.input, *graph.value_info)}
    # A name means the size that it has where it is first used.
    meanings: dict[str, int] = {}
    for value in graph.input:
        _as_stated(stated[value.name].shape or (), contrast.shape(value.name) or (), meanings)
    for node in graph.node:
        for name in node.output:
            port, shape = stated.get(name), contrast.shape(name)
            if port is None or not port.shape or shape is None:
                continue
            expected = _as_stated(port.shape, shape, meanings)
            if expected != shape:
                return Cause(Why.STALE_STORED_SHAPE, node.name, (str(port), shape, expected))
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


def _passes_without_stored_shapes(contrast: Contrast) -> bool:
    """The size rules do not model what a runtime makes of stated shapes, so this edit is tried in the runtime."""
    evidence = contrast.evidence
    model = deepcopy(evidence.variant.model)
    for graph in graphs_in(model.graph):
        del graph.value_info[:]
    checks = CheckRunner(evidence.variant.edited(model), [contrast.symptom.kind], evidence.criteria)
    return all(isinstance(verdict, Pass) for verdict in checks.verdicts(evidence.failing).values())
