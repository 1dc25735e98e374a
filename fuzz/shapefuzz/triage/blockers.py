"""One baked size hides the next. Repairing each on a copy shows what else stops an input."""

import dataclasses

from shapefuzz.checks.examiner import Examiner, symptoms_of
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Cause
from shapefuzz.triage.causes import find_cause
from shapefuzz.triage.evidence import Evidence
from shapefuzz.triage.reshapes import with_target


def later_blockers(evidence: Evidence, cause: Cause, budget: Budget) -> list[Cause]:
    """In the order in which they would show."""
    causes = [cause]
    while cause.new_target is not None and budget.left > 0:
        variant = evidence.variant.edited(with_target(evidence.variant.model, cause.node, cause.new_target))
        symptoms = symptoms_of(Examiner(variant, [evidence.symptom.kind], evidence.stated).verdicts(evidence.failing))
        if not symptoms:
            break
        evidence = dataclasses.replace(evidence, variant=variant, symptom=symptoms[0])
        found = find_cause(evidence)
        if found is None or found.node in {earlier.node for earlier in causes}:
            break
        causes.append(cause := found)
    return causes[1:]
