"""One baked size hides the next. Repairing each on a copy shows what else stops an input."""

import dataclasses

from shapefuzz.checks.evidence import Evidence
from shapefuzz.checks.examiner import Examiner
from shapefuzz.search.budget import Budget
from shapefuzz.triage.causes import find_cause
from shapefuzz.triage.contrast import Cause

_MOST_BLOCKERS = 50


def later_blockers(evidence: Evidence, cause: Cause, budget: Budget) -> list[str]:
    """Each with its fix, in the order in which they would show."""
    blockers: list[str] = []
    seen = {cause.node}
    while cause.repaired is not None:
        variant = evidence.variant.edited(cause.repaired)
        symptom = next(iter(Examiner(variant, [evidence.symptom.kind]).symptoms(evidence.failing)), None)
        if symptom is None:
            break
        if budget.left <= 0 or len(blockers) == _MOST_BLOCKERS:
            return [*blockers, "there are more; raise --reduce-time to see them"]
        evidence = dataclasses.replace(evidence, variant=variant, symptom=symptom)
        found = find_cause(evidence)
        if found is None or found.node in seen:
            place = variant.lab.working.describe(symptom.node) if symptom.node else "the model"
            return [*blockers, f"{place} fails: {symptom.message}"]
        cause = found
        seen.add(cause.node)
        blockers.append(cause.text + (f"; {cause.fix.split(', or ')[0]}" if cause.fix else ""))
    return blockers
