"""The case of a mismatch with a reference that cannot be edited along with the model: only cuts keep its meaning."""

import contextlib
import dataclasses

from shapefuzz.checks.check import Run
from shapefuzz.checks.divergence import divergence
from shapefuzz.checks.target_mismatch import Mismatch, detect
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.verdicts import Symptom
from shapefuzz.model import surgery
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.triage.evidence import Evidence

_MOST_CUTS = 8


def cut_to_the_difference(evidence: Evidence, start: Reproducer) -> tuple[Reproducer, Symptom]:
    """The model up to the first value that differs as an output would, and that the passing input gets right."""
    variant, symptom = evidence.variant, evidence.symptom
    if not (isinstance(symptom, Mismatch) and symptom.output and variant.executor.reference):
        return start, symptom
    with contextlib.suppress(Interrupted):
        found = divergence(variant, evidence.failing, symptom.output, symptom.line)
        for name in (*(found.namesakes if found else ())[:_MOST_CUTS], symptom.output):
            part = variant.edited(surgery.with_outputs(start.model, [name]))
            seen = [
                next(detect(Run(part, feed, part.run(feed, data=True), symptom.stated)), None) if feed else None
                for feed in (evidence.failing, evidence.passing)
            ]
            if isinstance(seen[0], Symptom) and seen[1] is None and symptom.node in (None, *part.graph.nodes):
                return start.with_model(part.model), dataclasses.replace(seen[0], node=symptom.node)
    return start, symptom
