"""`shapefuzz init`: measures where a model works, and tests it again under that contract."""

import dataclasses
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.shapes.conditions import TRUE
from hypothesis_onnx.shapes.simplify import is_impossible
from shapefuzz.commands.smoke import smoke_search
from shapefuzz.commands.testing import Tested, examine_model
from shapefuzz.core.events import Finished, Listener
from shapefuzz.core.faults import Trigger
from shapefuzz.core.results import Clause, Contract, Finding
from shapefuzz.core.rules import Accept, limits_of
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.settings import Settings
from shapefuzz.core.severity import fails
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.reports import contracts as words
from shapefuzz.search.accepting import accept_for, spec_of
from shapefuzz.search.proof import Proof

# A limit that only running shows may hide another, so each round that finds one costs another.
_MOST_MEASUREMENTS = 3
# A size that was baked in often lets 1 pass too, by broadcasting.
_MOST_PINNED_SIZES = 2


def draft_contract(path: Path, settings: Settings, listener: Listener, stop: threading.Event) -> Contract:
    dims, where, tested = _measure_limits(path, settings, listener, stop)
    settings = _under(settings, dims, where)
    if not tested.report.interrupted:
        tested = examine_model(path, settings, smoke_search, listener, stop)
    report = tested.report
    known = list(_known_clauses(tested, settings, pinned={clause.name for clause in dims if not clause.accepted}))
    if _accepted(known) and not report.interrupted:
        settings = dataclasses.replace(settings, known={**settings.known, **_accepted(known)})
        report = examine_model(path, settings, smoke_search, listener, stop).report
    listener(Finished(report))
    return Contract(tuple(dims), tuple(known), report, tuple(where))


def _accepted(clauses: Iterable[Clause]) -> dict[str, str]:
    return {clause.name: clause.value for clause in clauses if clause.accepted}


def _under(settings: Settings, dims: list[Clause], where: list[Clause]) -> Settings:
    conditions = (*settings.where, *(clause.value for clause in where))
    return dataclasses.replace(settings, dims={**settings.dims, **_accepted(dims)}, where=conditions)


def _measure_limits(
    path: Path, settings: Settings, listener: Listener, stop: threading.Event
) -> tuple[list[Clause], list[Clause], Tested]:
    """Return the range of each dim, the conditions on several, and the last search.

    Only a loud fault may narrow a range, or the range would hide wrong numbers. No case is kept.
    """
    where: list[Clause] = []
    loud = frozenset(filter(settings.wants, RAISED_KINDS))
    for round_ in range(1, _MOST_MEASUREMENTS + 1):
        with scratch_folder() as scratch:
            quiet = dataclasses.replace(
                _under(settings, [], where), checks=loud, crashes=scratch, reduce_time=0, known={}
            )
            tested = examine_model(path, quiet, smoke_search, listener, stop)
        proof = tested.proof
        if proof is None or tested.report.interrupted:
            break
        conditions = list(_conditions(tested, proof))
        where += conditions
        if proof.stands or not conditions or round_ == _MOST_MEASUREMENTS:
            ranges = [clause for label in proof.space.dims if (clause := _range(tested, proof, label))]
            return ranges, where, tested
    return [], where, tested


def _offers(tested: Tested, proof: Proof) -> Iterator[tuple[str, Finding | None, Accept]]:
    """Yield what each finding offers to accept, and then the sizes that keep samples whole, each with its reason."""
    offered = TRUE
    for finding in tested.report.findings:
        trigger = _trigger(tested, finding)
        if trigger and trigger.accept:
            yield finding.diagnosis.cause or finding.diagnosis.headline, finding, trigger.accept
            if trigger.rule and not trigger.rule.condition.variables.isdisjoint(proof.whole_rows.variables):
                offered = proof.whole_rows
    given = proof.runs & offered & proof.space.free_condition(proof.space.allowed)
    can_regroup = not is_impossible(~proof.whole_rows, given, proof.least)
    if can_regroup and (accept := accept_for(proof, (), limits_of(proof.whole_rows))):
        yield words.REGROUPED_ELSEWHERE, None, accept


def _trigger(tested: Tested, finding: Finding) -> Trigger | None:
    fault = tested.faults.get(finding.id)
    return fault.trigger if fault else None


def _conditions(tested: Tested, proof: Proof) -> Iterator[Clause]:
    """The limits that span dims, but for those that would cut into a range that the user stated."""
    dims = proof.space.dims
    for reason, _, accept in _offers(tested, proof):
        for limit, formula in accept.where.items():
            if not all(name in dims and dims[name].stated for name in limit.demand.variables):
                yield Clause("", formula, reason)


def _range(tested: Tested, proof: Proof, label: str) -> Clause | None:
    """A range is open at its top only where that is proved. Otherwise it ends at the largest size that passed."""
    dim, report = proof.space.dims[label], tested.report.dims.get(label)
    if dim.stated or report is None or not report.passed or not report.passed[-1][1]:
        return None
    smallest, largest = report.passed[0][0], report.passed[-1][1]
    sizes = _narrowed(dim.sizes, SizeSet.of(max(proof.space.least[label], min(1, smallest))))
    proved = spec_of(proof.demand_on(label), sizes.low)
    reasons = []
    for reason, finding, accept in _offers(tested, proof):
        if label in accept.dims:
            sizes = _narrowed(sizes, accept.dims[label])
            if finding is None or finding.severity == "failure":
                reasons.append(finding.diagnosis.headline if finding else reason)
    sizes = _narrowed(sizes, proved)
    if reasons and len(sizes.spans) <= _MOST_PINNED_SIZES and all(span.low == span.high for span in sizes.spans):
        return Clause(label, str(sizes), words.pinned(label, sizes), accepted=False)
    is_cut = not proof.covers_target and (sizes.high is None or sizes.high > largest)
    if is_cut:
        sizes = _narrowed(sizes, SizeSet.of(0, largest))
    is_joint = any(limit.dim is None and label in limit.demand.variables for limit in proof.limits)
    comment = words.range_comment(reasons, is_cut, proof.covers_target, needs_where=is_joint or not proved)
    return Clause(label, str(sizes), comment)


def _narrowed(sizes: SizeSet, by: SizeSet | None) -> SizeSet:
    """The sizes that are in both, unless there are none."""
    return (by and sizes.intersection(by)) or sizes


def _known_clauses(tested: Tested, settings: Settings, pinned: set[str]) -> Iterator[Clause]:
    """Yield a line for each finding that still fails. Only a clean error that sizes bring on becomes a limit."""
    for finding in tested.report.findings:
        trigger = _trigger(tested, finding) or Trigger()
        is_about_a_pinned_dim = trigger.accept is not None and not pinned.isdisjoint(trigger.accept.dims)
        has_a_line = finding.same_cause_as is None and finding.kind != "load_error" and not is_about_a_pinned_dim
        if has_a_line and fails(finding, settings.strict):
            is_error = finding.kind == "error" and finding.severity == "failure" and not finding.flaky
            is_limit = is_error and bool(finding.dims) and not trigger.follows_values
            yield words.known_clause(finding, is_limit, not pinned.isdisjoint(finding.dims), bool(trigger.accept))
