"""Makes the `accept` and `works` lines of a model's failures agree, so that each keeps clear of them all."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.faults import Fault, Withheld
from shapefuzz.core.results import Finding
from shapefuzz.core.rules import Accept
from shapefuzz.reports.diagnosis import (
    NEEDS_A_LONGER_TIMEOUT,
    blamed_dims,
    least_for_windows_text,
    withheld_text,
    works_text,
)
from shapefuzz.reports.rules import accept_flags
from shapefuzz.search.accepting import raised_for_windows
from shapefuzz.search.joint_offers import joint_accept, may_show_under
from shapefuzz.search.proof import Proof


def with_agreed_offers(
    findings: Sequence[Finding],
    own: Mapping[str, Fault],
    followed: Mapping[str, Fault],
    proof: Proof,
    too_slow: Sequence[Recipe],
) -> tuple[Finding, ...]:
    """Return the findings, with the same flags offered for each failure that is not known.

    By id, `own` has the fault of each finding that leads its group, and `followed` the leader's for each other one.
    The `too_slow` cases were skipped on account of --timeout.
    """
    open_ids = {finding.id for finding in findings if finding.severity == "failure" and not finding.known}
    failures = [own[finding.id] for finding in findings if finding.id in open_ids & own.keys()]
    joint = joint_accept(failures, [fault for fault in own.values() if fault.warning], proof)
    leaves_a_fault = joint is None or any(may_show_under(joint, fault, proof.space) for fault in failures)
    clear_of_all = None if leaves_a_fault else joint
    fixes_an_area = any(fault.trigger.fixes_an_area for fault in failures)
    agreed = []
    for finding in findings:
        fault, shown = own.get(finding.id) or followed.get(finding.id), finding
        if fault and finding.id in open_ids:
            if fault.trigger.accept and clear_of_all:
                shown = _with_accept(shown, fault, clear_of_all, proof, too_slow)
            elif fault.trigger.accept:
                shown = _without_accept(shown, fault, joint)
            if finding.id in own and len(failures) > 1:
                shown = _with_sizes_clear_of_all(shown, fault, clear_of_all)
        if shown.diagnosis.accept and fixes_an_area:
            shown = _reworded(shown, accepts_any_shape=True)
        agreed.append(shown)
    return tuple(agreed)


def _with_accept(finding: Finding, fault: Fault, accept: Accept, proof: Proof, too_slow: Sequence[Recipe]) -> Finding:
    """Return a failure with the flags that all failures agree on in place of its own, and with what they leave out."""
    said = [finding.diagnosis.caveat]
    least = raised_for_windows(accept, proof)
    if not blamed_dims(fault, proof.space).isdisjoint(least):  # under another failure it would read as its cause
        said.append(least_for_windows_text(least))
    # Without a proof, a verdict needs a run at the end of each range that is stated.
    if not proof.covers_target and any(_is_at_an_end(recipe, accept) for recipe in too_slow):
        said.append(NEEDS_A_LONGER_TIMEOUT)
    return _reworded(finding, accept=accept_flags(accept), caveat="; ".join(filter(None, said)) or None)


def _is_at_an_end(recipe: Recipe, accept: Accept) -> bool:
    return any(recipe.sizes.get(label) == sizes.high for label, sizes in accept.dims.items() if sizes.high)


def _without_accept(finding: Finding, fault: Fault, joint: Accept | None) -> Finding:
    """Return a failure beside which some fault remains under any flags. They are still shown if they avoid this one."""
    diagnosis = finding.diagnosis
    if fault.trigger.escapes:
        return _reworded(finding, accept=None, caveat=diagnosis.caveat or withheld_text(Withheld.OTHER_VALUES))
    return _reworded(finding, accept=None, avoid=accept_flags(joint) if joint else diagnosis.accept)


def _reworded(finding: Finding, **lines: Any) -> Finding:
    return dataclasses.replace(finding, diagnosis=dataclasses.replace(finding.diagnosis, **lines))


def _with_sizes_clear_of_all(finding: Finding, fault: Fault, accept: Accept | None) -> Finding:
    """Return one of several failures with only those examples of sizes that work which the agreed flags allow.

    Each was found clear of its own failure, but the costly checks of the others may not have been asked there.
    """
    works = tuple(sizes for sizes in fault.trigger.works if accept and accept.allows(sizes))
    return _reworded(finding, works=works_text(dataclasses.replace(fault.trigger, works=works)))
