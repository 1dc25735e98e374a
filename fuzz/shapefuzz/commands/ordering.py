"""Orders findings by how likely they are to bite, and links those that share a cause."""

import dataclasses
import math
from collections.abc import Iterable

from shapefuzz.core.results import Finding
from shapefuzz.core.settings import SILENT_KINDS
from shapefuzz.store.naming import cause_keys


def _likelihood(finding: Finding) -> tuple[object, ...]:
    """Ordinary inputs before empty ones, silent faults before loud ones, and small inputs before large ones."""
    elements = sum(map(math.prod, finding.shapes.values()))
    loud = finding.kind not in SILENT_KINDS
    beyond_a_limit = bool(finding.dims) and not finding.sets_limit
    return finding.severity != "failure", finding.known, finding.empty_input, loud, beyond_a_limit, elements, finding.id


def ordered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    leaders: dict[tuple[str, bool], str] = {}
    linked = []
    for finding in sorted(findings, key=_likelihood):
        keys = [(key, finding.known) for key in cause_keys(finding)]
        leader = next((leaders[key] for key in keys if key in leaders), finding.id)
        for key in keys:
            leaders.setdefault(key, leader)
        linked.append(dataclasses.replace(finding, same_cause_as=None if leader == finding.id else leader))
    return tuple(linked)
