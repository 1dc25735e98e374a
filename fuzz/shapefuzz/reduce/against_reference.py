"""The case of a mismatch with a reference that cannot be edited along with the model: only cuts keep its meaning."""

import contextlib
import dataclasses

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks import CHECKS
from shapefuzz.compare.agreement import Disagreement
from shapefuzz.compare.divergence import find_divergence
from shapefuzz.compare.references import Reference
from shapefuzz.compare.run import Run
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.verdicts import Measurement, NotChecked
from shapefuzz.model import surgery
from shapefuzz.model.variant import Variant
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.search.oracle import Oracle

_MOST_CUTS = 8


def cut_to_the_difference(
    oracle: Oracle, symptom: Symptom, reference: Reference, start: Reproducer
) -> tuple[Reproducer, Symptom]:
    """Return the model cut off at the first value that differs from the reference, and the symptom seen there.

    The value must differ as an output would, and be right for the passing input. If none does, `start` is returned as
    it is.
    """
    variant = oracle.variant
    if not (isinstance(symptom, Disagreement) and symptom.output and reference.is_authority):
        return start, symptom
    with contextlib.suppress(Interrupted):
        found = find_divergence(variant, reference, start.failing, symptom.output, symptom.tolerance)
        earlier = found.namesakes[:_MOST_CUTS] if found else ()
        for name in (*earlier, symptom.output):
            part = variant.edited(surgery.with_outputs(start.model, [name]))
            seen = _first_seen(oracle, symptom.kind, part, start.failing)
            keeps_node = symptom.node is None or symptom.node in part.graph.nodes
            if not isinstance(seen, Symptom) or not keeps_node:
                continue
            if start.passing is None or _first_seen(oracle, symptom.kind, part, start.passing) is None:
                return start.with_model(part.model), dataclasses.replace(seen, node=symptom.node)
    return start, symptom


def _first_seen(oracle: Oracle, kind: str, part: Variant, feed: Feed) -> Symptom | NotChecked | None:
    """What the check of this kind first says about a part of the model. None is a pass."""
    run = Run(part, feed, part.run(feed, data=True), oracle.checks.criteria)
    for seen in CHECKS[kind].detect(run):
        if not isinstance(seen, Measurement):
            return seen
    return None
