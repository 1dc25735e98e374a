"""Do finite inputs give NaN or infinity?"""

import dataclasses
from collections.abc import Iterator

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks.symptom import Symptom
from shapefuzz.model.tracing import Tracer, walk_back
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome

KIND = "nonfinite"
COSTLY = False


def skip_reason(variant: Variant) -> str | None:
    return None


def detect(variant: Variant, feed: Feed, outcome: Outcome) -> Iterator[Symptom]:
    odd = {name: value for name, value in outcome.outputs.items() if value.has_nan or value.has_inf}
    if odd and all(map(_is_finite, feed.values())):
        for name, value in odd.items():
            what = "NaN" if value.has_nan else "infinity"
            yield Symptom(KIND, f"output {name!r} holds {what}", name, detail={"nan": value.has_nan})


def _is_finite(value: object) -> bool:
    return not isinstance(value, np.ndarray) or value.dtype.kind not in "fV" or bool(np.isfinite(value).all())


def locate(variant: Variant, feed: Feed, symptom: Symptom) -> Symptom | None:
    assert symptom.output is not None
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
