"""Do finite inputs give NaN or infinity?"""

import dataclasses
import math
import re
from dataclasses import dataclass

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks.check import Check, Run, Seen, Wording
from shapefuzz.core.verdicts import Symptom
from shapefuzz.model.tracing import Trace, Tracer, walk_back
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value

_REPRO = """\
def fault():
    output = {{ symptom.output | literal }}
    result = load()(read_feed())[output]
    if not np.isfinite(result).all():
        return f"{output} holds NaN or infinity: {result.ravel()[:8]}"
"""
_PLACING_OPS = {"Where", "Pad", "Concat", "Expand", "ScatterND", "ScatterElements", "Min", "Max", "Clip"}
_MULTIPLIES = re.compile(r"Conv|Mul|Gemm|Einsum|Normalization|LSTM|GRU|RNN|PRelu")


@dataclass(frozen=True, kw_only=True)
class NotFinite(Symptom):
    kind: str = "nonfinite"
    output: str


class NaN(NotFinite):
    TEMPLATE = "output {output!r} holds NaN"


class Infinity(NotFinite):
    TEMPLATE = "output {output!r} holds infinity"


def detect(run: Run) -> Seen:
    odd = {name: value for name, value in run.outcome.outputs.items() if value.has_nan or value.has_inf}
    if odd and all(map(_is_finite, run.feed.values())):
        for name, value in odd.items():
            yield (NaN if value.has_nan else Infinity)(output=name)


def _is_finite(value: object) -> bool:
    return not isinstance(value, np.ndarray) or value.dtype.kind not in "fV" or bool(np.isfinite(value).all())


def locate(variant: Variant, feed: Feed, symptom: NotFinite) -> Symptom | None:
    tracer = Tracer(variant, [symptom.output])
    for optimise in (False, True):
        trace = tracer(feed, optimise=optimise) or {}
        if (seen := trace.get(symptom.output)) and (seen.has_nan or seen.has_inf):
            break
    else:
        return symptom if symptom.output in variant.fed_values else None
    fed = {name: value for name, value in trace.items() if name in variant.fed_values}
    flagged = {name for name, value in fed.items() if (value.has_nan if seen.has_nan else value.has_inf)}
    node = walk_back(variant, symptom.output, flagged.__contains__) if symptom.output in fed else None
    if node is None or _is_written_down(variant, node, trace, seen.has_nan):
        return None
    infinite = {name for name, value in trace.items() if value.has_inf}
    fed_infinite = infinite & fed.keys()
    sources = [walk_back(variant, name, fed_infinite.__contains__) for name in node.input if name in infinite]
    source = sources[0] if sources else None
    if source and not fed.keys().isdisjoint(source.output) and not _is_written_down(variant, source, trace, False):
        # An infinity came first, and the NaN follows.
        return dataclasses.replace(symptom, node=source.name)
    return dataclasses.replace(symptom, node=node.name, origin=source.name if source else None)


def _odd_constants(variant: Variant, node: onnx.NodeProto, trace: Trace) -> dict[str, Value]:
    """The operands that no input changes, and that hold NaN or infinity."""
    names = [name for name in node.input if name not in variant.fed_values]
    stored = {name: Value.of(variant.weight(name)) for name in names if name in variant.graph.tensors}
    values = {name: trace[name] for name in names if name in trace} | stored
    return {name: value for name, value in values.items() if value.has_nan or value.has_inf}


def damaged_weight(variant: Variant, node: onnx.NodeProto, trace: Trace) -> str | None:
    """Authors write down single values, what a node only puts in place, and an infinity that is added as a mask."""
    for name, value in _odd_constants(variant, node, trace).items() if node.op_type not in _PLACING_OPS else ():
        if math.prod(value.shape or ()) > 1 and (value.has_nan or _MULTIPLIES.search(node.op_type)):
            return name
    return None


def _is_written_down(variant: Variant, node: onnx.NodeProto, trace: Trace, nan: bool) -> bool:
    """Whether it passes on a constant that is meant, as -inf is for a forbidden token."""
    constants = _odd_constants(variant, node, trace).values()
    passes_one_on = any(value.has_nan if nan else value.has_inf for value in constants)
    return passes_one_on and not damaged_weight(variant, node, trace)


_WORDING = Wording("output {output!r} holds NaN or infinity", "makes the first one")
CHECK = Check(NotFinite.kind, _WORDING, _REPRO, detect, locate, reads_values=True)
