"""Do finite inputs give NaN or infinity?"""

import dataclasses
from dataclasses import dataclass

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks.check import Check, Run, Seen, Wording
from shapefuzz.core.verdicts import Symptom
from shapefuzz.model.tracing import Tracer, walk_back
from shapefuzz.model.variant import Variant

_REPRO = """\
def fault():
    output = {{ symptom.output | literal }}
    result = load()(read_feed())[output]
    if not np.isfinite(result).all():
        return f"{output} holds NaN or infinity: {result.ravel()[:8]}"
"""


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
    flagged = {name for name, value in trace.items() if (value.has_nan if seen.has_nan else value.has_inf)}
    node = walk_back(variant, symptom.output, flagged.__contains__)
    if node is None or _passes_on_a_constant(variant, node, seen.has_nan):
        return None
    infinite = {name for name, value in trace.items() if value.has_inf}
    sources = [walk_back(variant, name, infinite.__contains__) for name in node.input if name in infinite]
    source = sources[0] if sources else None
    if source and not _passes_on_a_constant(variant, source, False):  # an infinity came first, and the NaN follows
        return dataclasses.replace(symptom, node=source.name)
    return dataclasses.replace(symptom, node=node.name, origin=source.name if source else None)


def _passes_on_a_constant(variant: Variant, node: onnx.NodeProto, nan: bool) -> bool:
    """Whether the model's author wrote the value down, as with -inf for a forbidden token."""
    if node.op_type in ("Constant", "ConstantOfShape") or variant.fed_values.isdisjoint(node.output):
        return True
    constants = (variant.weight(name) for name in node.input if name in variant.graph.tensors)
    return any(array.dtype.kind == "f" and (np.isnan if nan else np.isinf)(array).any() for array in constants)


_WORDING = Wording("output {output!r} holds NaN or infinity", "makes the first one")
CHECK = Check(NotFinite.kind, _WORDING, _REPRO, detect, locate, reads_values=True)
