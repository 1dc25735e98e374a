"""Does the compared target give another outcome, other shapes or other values?"""

import dataclasses
from collections.abc import Iterator

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks import numbers
from shapefuzz.checks.symptom import Symptom
from shapefuzz.model.counterpart import Compared
from shapefuzz.model.tracing import Tracer, first_node_where
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome

KIND = "target_mismatch"
# Every case is compared, since that is what --compare asks for.
COSTLY = False
_FLOAT32_TOLERANCE = (1e-4, 1e-3)
_FLOAT16_TOLERANCE = (2e-3, 2e-2)
# The other target has hung, and is not merely slower, once it has taken this many times as long.
_HANG_FACTOR = 100


def skip_reason(variant: Variant) -> str | None:
    return None if Compared(variant).can_run else "the converted file's inputs cannot be made from this model's"


def compares_values(compared: Compared) -> bool:
    """Each runtime rounds a quantised model in its own way."""
    return not compared.description.get("quantised") and numbers.QUANTISED_OPS.isdisjoint(compared.variant.graph.ops)


def detect(variant: Variant, feed: Feed, outcome: Outcome) -> Iterator[Symptom]:
    compared = Compared(variant)
    if not compared.can_run or not compared.takes(feed):
        return
    first = None
    for theirs, layouts in compared.readings(feed):
        if (symptom := _difference(compared, feed, outcome, theirs)) is None:
            return
        first = first or dataclasses.replace(symptom, detail={**symptom.detail, **layouts})
    if first:
        yield first


def _difference(compared: Compared, feed: Feed, ours: Outcome, theirs: Outcome) -> Symptom | None:
    variant, there = compared.variant, compared.runner.target.title(compared.runner.version)
    limit = numbers.tolerance(
        variant, *(_FLOAT16_TOLERANCE if compared.description.get("float16") else _FLOAT32_TOLERANCE)
    )
    detail = {"tolerance": tuple(limit), "outcome": theirs.status}
    if not theirs.ok:
        is_merely_big = theirs.status == "hang" and theirs.seconds < _HANG_FACTOR * ours.seconds
        if theirs.at_load or theirs.status == "out_of_memory" or is_merely_big:
            return None
        return Symptom(KIND, f"it fails on {there}: {messages.essence(theirs.message)}", detail=detail)
    for name, value in ours.outputs.items():
        other = theirs.outputs.get(name)
        if other is None or name in variant.random_values or not numbers.is_array(value):
            continue
        if other.shape != value.shape:
            moved, how = float("inf"), f"is {list(value.shape or ())}, but {list(other.shape or ())}"
        elif (other.has_nan or other.has_inf) and not (value.has_nan or value.has_inf):
            moved, how = float("inf"), f"holds {'NaN' if other.has_nan else 'infinity'}"
        elif compares_values(compared) and limit.differ(value, other):
            moved = numbers.gap(value.data, other.data)
            how = f"is off by {moved:.2g}"
        else:
            continue
        if not numbers.is_noise(variant, feed, name, value, moved):
            return Symptom(KIND, f"output {name!r} {how} on {there}", name, detail=detail)
    return None


def locate(variant: Variant, feed: Feed, symptom: Symptom) -> Symptom | None:
    if variant.lab.converted:  # its nodes are not ours
        return symptom
    if symptom.output is None:
        theirs = next(Compared(variant).readings(feed))[0]
        if named := next((name for name in messages.named_nodes(theirs.message) if name in variant.graph.nodes), None):
            return dataclasses.replace(symptom, node=named)

    def differs(part: Variant) -> bool:
        ours = part.run(feed, data=True)
        return ours.ok and any(detect(part, feed, ours))

    node = first_node_where(
        variant, [symptom.output] if symptom.output else [port.name for port in variant.outputs], differs
    )
    if node is not None and symptom.output and numbers.jumps(node, Tracer(variant, node.input)(feed) or {}):
        return None
    return dataclasses.replace(symptom, node=node.name if node else None)
