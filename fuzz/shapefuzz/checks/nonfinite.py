"""Do finite inputs give NaN or infinity?"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.ops import has_trait, nodes_with
from shapefuzz.checks.check import Check, Seen
from shapefuzz.compare.relations import RunModel
from shapefuzz.compare.run import Run
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Symptom
from shapefuzz.model.tracing import Trace, Tracer, walk_back
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value


@dataclass(frozen=True, kw_only=True)
class NotFinite(Symptom):
    kind: str = "nonfinite"
    output: str


class NaN(NotFinite):
    pass


class Infinity(NotFinite):
    pass


def detect(run: Run) -> Seen:
    """Yield a symptom for each output that holds NaN or infinity, unless an input does too."""
    odd = {name: value for name, value in run.outcome.outputs.items() if value.has_nan or value.has_inf}
    if odd and all(map(_is_finite, run.feed.values())):
        for name, value in odd.items():
            yield NaN(output=name) if value.has_nan else Infinity(output=name)


def _is_finite(value: object) -> bool:
    """Whether an input holds no NaN or infinity. The kind "V" is that of float formats which NumPy lacks."""
    return not isinstance(value, np.ndarray) or value.dtype.kind not in "fV" or bool(np.isfinite(value).all())


def locate(run: Run, symptom: NotFinite) -> list[Symptom]:
    """Return the symptom with the node that first gives NaN or infinity.

    The list is empty if the author meant the value: the output is a constant, or a constant such as -inf is passed on.
    """
    variant, output = run.variant, symptom.output
    if output not in variant.fed_values:
        return []
    trace = _trace_that_shows_it(run, output)
    if trace is None:
        return [symptom]
    is_nan = trace[output].has_nan

    def has_the_fault(name: str) -> bool:
        if name not in variant.fed_values or name not in trace:
            return False
        return trace[name].has_nan if is_nan else trace[name].has_inf

    node = walk_back(variant, output, has_the_fault)
    if node is None or _passes_on_a_meant_constant(variant, node, trace, is_nan):
        return []
    origin = _source_of_infinity(variant, node, trace)
    if hidden := _hidden_by_a_pool(variant, origin or node, trace):
        earlier = locate(run, dataclasses.replace(symptom, output=hidden))
        if earlier:
            return [dataclasses.replace(earlier[0], output=output)]
    is_computed = origin is not None and not variant.fed_values.isdisjoint(origin.output)
    if origin and is_computed and not _passes_on_a_meant_constant(variant, origin, trace, is_nan=False):
        node, origin = origin, None  # an infinity came first, and the NaN only follows from it
    weight = _damaged_weight(variant, node, trace)
    cause = Cause(Why.DAMAGED_WEIGHT, node.name, (weight,)) if weight else None
    return [dataclasses.replace(symptom, node=node.name, origin=origin.name if origin else None, cause=cause)]


def _trace_that_shows_it(run: Run, output: str) -> Trace | None:
    """Return a trace in which the output is not finite, made without optimisation if that shows it.

    The value is followed back through this trace, to the node that first gives NaN or infinity.
    """
    tracer = Tracer(run.variant, [output])
    for optimise in (False, True):
        trace = tracer(run.feed, optimise=optimise) or {}
        if output in trace and (trace[output].has_nan or trace[output].has_inf):
            return trace
    return None


def _source_of_infinity(variant: Variant, node: onnx.NodeProto, trace: Trace) -> onnx.NodeProto | None:
    """The node that made the first infinite operand of this one, if it has any."""
    infinite = {name for name, value in trace.items() if value.has_inf}
    operands = [name for name in node.input if name in infinite]
    return walk_back(variant, operands[0], (infinite & variant.fed_values).__contains__) if operands else None


def _hidden_by_a_pool(variant: Variant, node: onnx.NodeProto, trace: Trace) -> str | None:
    """Return a value with NaN that a pool before this node has made finite.

    MaxPool passes over NaN, and gives the lowest float if it finds nothing else. The next sum then overflows.
    """
    upstream = variant.graph.ancestors(node.input)
    for pool in nodes_with(variant.graph, "slides window"):
        given, made = trace.get(pool.input[0]), trace.get(pool.output[0])
        if pool.output[0] in upstream and given and made and given.has_nan and not made.has_nan:
            return str(pool.input[0])
    return None


def _odd_constants(variant: Variant, node: onnx.NodeProto, trace: Trace) -> dict[str, Value]:
    """The operands that no input changes, and that hold NaN or infinity."""
    names = [name for name in node.input if name not in variant.fed_values]
    values = {name: trace[name] for name in names if name in trace}
    values |= {name: Value.of(variant.weight(name)) for name in names if name in variant.graph.tensors}
    return {name: value for name, value in values.items() if value.has_nan or value.has_inf}


def _damaged_weight(variant: Variant, node: onnx.NodeProto, trace: Trace) -> str | None:
    """Return a constant operand whose NaN or infinity no author would have written.

    Authors do write single values, values that a node only puts in place, and infinities that are added as a mask.
    """
    if has_trait(node, "places"):
        return None
    for name, value in _odd_constants(variant, node, trace).items():
        if math.prod(value.shape or ()) > 1 and (value.has_nan or has_trait(node, "multiplies")):
            return name
    return None


def _passes_on_a_meant_constant(variant: Variant, node: onnx.NodeProto, trace: Trace, is_nan: bool) -> bool:
    """Whether the value was written down on purpose, as -inf is for a forbidden token."""
    constants = _odd_constants(variant, node, trace).values()
    passes_one_on = any(value.has_nan if is_nan else value.has_inf for value in constants)
    return passes_one_on and not _damaged_weight(variant, node, trace)


def reproduce(feed: Feed, symptom: NotFinite, run: RunModel) -> str | None:
    """Return a sentence for repro.py while the output is not finite, and otherwise None."""
    result = run(feed)[symptom.output]
    return None if np.isfinite(result).all() else f"{symptom.output} holds NaN or infinity: {result.ravel()[:8]}"


CHECK = Check(NotFinite.kind, detect, locate, reproduce=reproduce, reads_values=True)
