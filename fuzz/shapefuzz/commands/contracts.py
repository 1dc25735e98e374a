"""`shapefuzz init`: measures where a model works, and tests it again under that contract."""

import dataclasses
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Declaration, Space
from hypothesis_onnx.model.declared_ranges import ASSUMED_LEAST
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, between, equal
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import variable, variables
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
from shapefuzz.reports.doubts import contract_reason
from shapefuzz.search.accepting import accept_as_formula, accept_for, spec_of, written_names
from shapefuzz.search.proof import Proof

# A limit that only running shows may hide another, so each round that finds one costs another.
_MOST_MEASUREMENTS = 3
# A size that was baked in often lets 1 pass too, by broadcasting.
_MOST_PINNED_SIZES = 2


class _Measured(NamedTuple):
    # The range of each dim, and the conditions on several.
    dims: list[Clause]
    where: list[Clause]
    # The last search.
    tested: Tested


class _Offer(NamedTuple):
    """Sizes under which something no longer goes wrong."""

    accept: Accept
    # What goes wrong at other sizes, and why.
    headline: str
    cause: str
    is_failure: bool


def draft_contract(path: Path, settings: Settings, listener: Listener, stop: threading.Event) -> Contract:
    """Return a model's contract: the sizes at which it runs, and the findings that remain at those sizes.

    It measures the limits, and tests the model under them with all checks. If that adds known findings, it tests once
    more, so that the contract's report is what `run` will say.
    """
    dims, where, tested = _measure_limits(path, settings, listener, stop)
    settings = _under(settings, dims, where)
    if not tested.report.interrupted:
        tested = examine_model(path, settings, smoke_search, listener, stop)
    report = tested.report
    known = list(_known_clauses(tested, settings, dims, where))
    if _accepted(known) and not report.interrupted:
        settings = dataclasses.replace(settings, known={**settings.known, **_accepted(known)})
        report = examine_model(path, settings, smoke_search, listener, stop).report
    listener(Finished(report))
    return Contract(tuple(dims), tuple(known), report, tuple(where))


def _accepted(clauses: Iterable[Clause]) -> dict[str, str]:
    return {clause.name: clause.value for clause in clauses if clause.accepted}


def _under(settings: Settings, dims: list[Clause], where: list[Clause]) -> Settings:
    """Return the settings with the accepted clauses added, as if the config held them."""
    conditions = (*settings.where, *(clause.value for clause in where if clause.accepted))
    return dataclasses.replace(settings, dims={**settings.dims, **_accepted(dims)}, where=conditions)


def _measure_limits(path: Path, settings: Settings, listener: Listener, stop: threading.Event) -> _Measured:
    """Return the ranges and conditions within which a model runs without raising. No case is kept.

    It searches for errors alone, since a range narrowed by other faults would hide wrong numbers. Where the proof does
    not stand, it searches again under the conditions that it has found.
    """
    where: dict[str, Clause] = {}
    raised = frozenset(filter(settings.wants, RAISED_KINDS))
    for number in range(1, _MOST_MEASUREMENTS + 1):
        so_far = _under(settings, [], list(where.values()))
        with scratch_folder() as scratch:
            for_errors = dataclasses.replace(so_far, checks=raised, crashes=scratch, reduce_time=0, known={})
            tested = examine_model(path, for_errors, smoke_search, listener, stop)
        proof = tested.proof
        if proof is None or tested.report.interrupted:
            break
        offers = list(_offers(tested, proof))
        found = list(_conditions(proof, offers))
        for clause in found:
            where.setdefault(clause.value, clause)  # the failures come first, and give the reason
        if proof.stands or not _accepted(found) or number == _MOST_MEASUREMENTS:
            dims = [_range(tested, proof, offers, label) for label in proof.space.dims]
            conditions = [*where.values(), *_declared_conditions(proof.space, where.values())]
            return _Measured([clause for clause in dims if clause], conditions, tested)
    return _Measured([], list(where.values()), tested)


def _offers(tested: Tested, proof: Proof) -> Iterator[_Offer]:
    """Yield the sizes that avoid each finding, as its `accept` line gives them.

    Then come the sizes at which the graph gives no reason to doubt its numbers. Last come those at which no node
    regroups the samples of a batch, unless they follow from the rest.
    """
    already_offered = TRUE
    for finding in tested.report.findings:
        trigger, diagnosis = _trigger(tested, finding), finding.diagnosis
        if trigger.accept is None:
            continue
        cause = diagnosis.cause or diagnosis.headline
        yield _Offer(trigger.accept, diagnosis.headline, cause, finding.severity == "failure")
        # An offer about the dims that regroup samples has been narrowed to whole rows.
        if trigger.rule and not trigger.rule.condition.variables.isdisjoint(proof.whole_rows.variables):
            already_offered = proof.whole_rows
    for label, sizes in proof.sound_ranges.items():
        yield _Offer(Accept({label: sizes}, {}), words.WRONG_ELSEWHERE, words.WRONG_ELSEWHERE, is_failure=True)
    for limit, doubt in proof.doubts.items():
        reason = contract_reason(doubt)
        yield _Offer(accept_as_formula(limit, proof.space), reason, reason, is_failure=True)
    given = proof.runs & already_offered & proof.space.free_condition(proof.space.allowed)
    if is_impossible(~proof.whole_rows, given, proof.least):
        return
    accept = accept_for(proof, limits_of(proof.whole_rows))
    if accept:
        yield _Offer(accept, words.REGROUPED_ELSEWHERE, words.REGROUPED_ELSEWHERE, is_failure=True)


def _trigger(tested: Tested, finding: Finding) -> Trigger:
    fault = tested.faults.get(finding.id)
    return fault.trigger if fault else Trigger()


# Conditions on several dims.


def _conditions(proof: Proof, offers: list[_Offer]) -> Iterator[Clause]:
    """Yield a clause for each offered limit on several dims, unless the user has stated ranges for all of those.

    A limit that shuts out the end of a declared range is a broken promise, so its clause is not accepted.
    """
    space = proof.space
    intended = space.free_condition(space.intended)
    for offer in offers:
        for limit, formula in offer.accept.where.items():
            labels = limit.demand.variables
            if all(label in space.dims and space.dims[label].stated for label in labels):
                continue
            if intended != TRUE and is_impossible(~limit.condition, intended, proof.least):
                continue  # the declared ranges, which the contract gets too, keep clear of it
            broken = _unreachable_end(proof, limit.condition)
            if broken:
                yield Clause("", formula, words.less_than_declared(broken, space), accepted=False)
            else:
                yield Clause("", formula, offer.cause)


def _declared_conditions(space: Space, others: Iterable[Clause]) -> Iterator[Clause]:
    """Yield the declared ranges that no dim's range can say, such as a context length.

    The ranges in a contract are the user's own, so without these it would override them.
    """
    if not all(clause.accepted for clause in others):  # the one that the user may accept is narrower
        return
    ranges = all_of(sizes.condition(variable(label)) for label, sizes in space.intended_sizes.items())
    for declaration in space.declarations_in_force:
        condition = simplify(space.free_condition(declaration.condition), ranges, space.least)
        if condition != TRUE:
            yield Clause("", condition.text(written_names(space)), words.declared_by(declaration))


def _unreachable_end(proof: Proof, limit: Condition) -> Declaration | None:
    """Return a declared range of just the dims of a limit, such as a context length, whose end the limit shuts out.

    The model then does less than was declared, and `init` must not accept that on the user's behalf.
    """
    space = proof.space
    for declaration in space.declarations_in_force:
        size, high = space.free(declaration.size), declaration.written.high
        if high is None or variables(size) != limit.variables:
            continue
        if is_impossible(equal(size, high), limit, proof.least):
            return declaration
    return None


# The range of one dim.


def _range(tested: Tested, proof: Proof, offers: list[_Offer], label: str) -> Clause | None:
    """Return the clause for the sizes of a dim that work, or None if the user has stated them or none above 0 passed.

    It is open at its top only where that is proved, and else ends where the runs did. It is not accepted if failures
    pin the dim to a size or two, or break a range that the exporter declared.
    """
    space, report = proof.space, tested.report.dims.get(label)
    if space.dims[label].stated or report is None or not report.passed:
        return None
    if any(label in fault.trigger.traded_dims for fault in tested.faults.values()):
        return None  # only the user knows which of the shapes that run was exported
    (smallest, _), (_, largest) = report.passed[0], report.passed[-1]
    if not largest:  # only an empty input passed
        return None
    least = max(space.least[label], min(1, smallest))
    intended = _narrowed(space.intended_sizes[label], SizeSet.of(least))

    # The sizes that work, of all and of those that were declared.
    working = _narrowed(space.dims[label].sizes, SizeSet.of(least))
    proved = spec_of(proof.demand_on(label), working.low)
    headlines = []
    for offer in offers:
        if label in offer.accept.dims:
            working = _narrowed(working, offer.accept.dims[label])
            if offer.is_failure:
                headlines.append(offer.headline)
    working = _narrowed(working, proved)
    sizes = _narrowed(working, intended)

    if headlines and _is_pinned(sizes):
        return Clause(label, str(sizes), words.pinned(label, sizes, space), accepted=False)
    broken = _broken_promise(proof, label, working) if headlines else None
    if broken:
        return Clause(label, str(sizes), words.less_than_declared(broken, space), accepted=False)

    # Without a proof, nothing is known beyond the largest size that ran.
    is_cut = not proof.covers_target and (sizes.high is None or sizes.high > largest)
    if is_cut:
        sizes = _narrowed(sizes, SizeSet.of(0, largest))
    has_joint_limit = any(limit.dim is None and label in limit.demand.variables for limit in proof.limits)
    is_declared = intended.high is not None and sizes.high == intended.high
    comment = words.range_comment(headlines, is_cut, proof.covers_target, has_joint_limit or not proved, is_declared)
    return Clause(label, str(sizes), comment)


def _broken_promise(proof: Proof, label: str, working: SizeSet) -> Declaration | None:
    """Return a declared range of this dim that promises a size which does not work.

    The model then does less than was declared, and `init` must not accept that on the user's behalf.
    """
    space, size = proof.space, variable(label)
    for declaration in space.declarations_in_force:
        if space.free(declaration.size) != size:
            continue
        written = declaration.written
        # The exporter writes these lower ends when it is given none, and no upper end is no promise either.
        low = working.low if written.low in (0, ASSUMED_LEAST) else written.low
        high = low if written.high is None else written.high
        promised = between(size, min(low, high), high) & written.condition(size)
        if not is_impossible(promised & space.intended_sizes[label].condition(size), ~working.condition(size)):
            return declaration
    return None


def _is_pinned(sizes: SizeSet) -> bool:
    return len(sizes.spans) <= _MOST_PINNED_SIZES and all(span.low == span.high for span in sizes.spans)


def _narrowed(sizes: SizeSet, by: SizeSet | None) -> SizeSet:
    """Return the sizes that are in both, unless there are none."""
    common = sizes.intersection(by) if by else None
    return common or sizes


# Findings that no range avoids.


def _known_clauses(tested: Tested, settings: Settings, dims: list[Clause], where: list[Clause]) -> Iterator[Clause]:
    """Yield a line of the `known` table for each finding that still fails.

    Only a steady error that sizes bring on counts as a limit of the model. `dims` and `where` are the contract's other
    clauses.
    """
    open_dims = {clause.name for clause in dims if not clause.accepted}
    open_conditions = {clause.value for clause in where if not clause.accepted}
    for finding in tested.report.findings:
        if finding.same_cause_as or finding.kind == "load_error" or not fails(finding, settings.strict):
            continue
        trigger = _trigger(tested, finding)
        accept = trigger.accept
        if accept and (open_dims & accept.dims.keys() or open_conditions & set(accept.where.values())):
            continue  # the contract has a line for it already, which only the user may accept
        if trigger.traded_dims:
            yield words.unknown_shape_clause(finding, trigger.traded_dims)
            continue
        is_error = finding.kind == "error" and finding.severity == "failure" and not finding.flaky
        is_limit = is_error and bool(finding.dims) and not trigger.follows_values
        yield words.known_clause(finding, is_limit, not open_dims.isdisjoint(finding.dims), bool(accept))
