"""Looks into a fault that the search met: shrinks its input, confirms it, and finds its cause and its sizes."""

import contextlib
import dataclasses

from hypothesis_onnx.shapes.conditions import TRUE
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import is_impossible
from shapefuzz.checks import UNSTEADY
from shapefuzz.core.budget import Budget
from shapefuzz.core.causes import Why
from shapefuzz.core.faults import Fault, Withheld
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.symptoms import INPUT_INDEPENDENT, Misdeclared
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.search.downgrade import second_opinion
from shapefuzz.search.oracle import Oracle
from shapefuzz.triage.causes import find_cause
from shapefuzz.triage.grouping import Group
from shapefuzz.triage.inquiry import Inquiry
from shapefuzz.triage.shrinking import shrink, shrink_by_formula
from shapefuzz.triage.suggestions import Suggester
from shapefuzz.triage.triggers import find_trigger

# A fault that shows one time in two is missed in so many fresh workers once in 250 runs.
_CONFIRMATIONS = 8
# No fixed crop reaches this far.
_LARGE_SIZE = 2**16


def investigate(inquiry: Inquiry, group: Group, suggester: Suggester, seconds: float) -> Fault | None:
    """Return the fault behind a group of failing cases, with its smallest input and its cause.

    It is None if the fault never shows again. Shrinking gets `seconds`.
    """
    oracle = inquiry.oracle
    oracle.variant.executor.side.start()
    oracle.variant.working.start_digest()
    fault = _shrink_and_confirm(inquiry, group, Budget.of(seconds))
    if fault is None:
        return None
    return _explain(inquiry, fault, suggester, _is_periodic(group))


def with_trigger(inquiry: Inquiry, group: Group, fault: Fault, seconds: float) -> Fault:
    """Return an investigated fault with the sizes or values that bring it on. Finding them gets `seconds`."""
    oracle = inquiry.oracle
    kind, cause = fault.symptom.kind, fault.cause
    follows_no_size = bool(fault.comes_and_goes) or kind in INPUT_INDEPENDENT or bool(cause and cause.found_nothing)
    if kind == "crash":
        inquiry.expect_crash(fault)
    with oracle.checks.locator.expecting(fault.symptom):
        trigger = find_trigger(inquiry, group, fault, Budget.of(0 if follows_no_size else seconds))
    if cause and cause.is_wrong_at_every_size:  # no size works, so none is offered
        trigger = dataclasses.replace(trigger, accept=None, works=(), at_any_size=True)
    if cause and cause.why is Why.RECURS_ALONG_BATCH:
        trigger = dataclasses.replace(trigger, accept=None, works=(), at_any_size=True, withheld=Withheld.SWAPPED_AXES)
    return dataclasses.replace(fault, trigger=trigger)


def _shrink_and_confirm(inquiry: Inquiry, group: Group, budget: Budget) -> Fault | None:
    """Return the leader with its smallest failing input and the nearest passing one. None if it never shows again."""
    oracle, leader = inquiry.oracle, group.leader
    # What the graph predicted and the runtime then did is no accident, and needs neither shrinking nor confirming.
    fault = shrink_by_formula(inquiry, leader, budget) if group.limits else None
    if fault is None:
        with oracle.checks.locator.expecting(leader.symptom):
            fault = shrink(inquiry, leader, budget)
        with contextlib.suppress(Interrupted):
            fault = _confirm(oracle, fault)
    if fault and not oracle.bases:  # where nothing passes, no input is known to be valid
        return dataclasses.replace(fault, warning=leader.warning)
    return fault


def _confirm(oracle: Oracle, fault: Fault) -> Fault | None:
    """Run the shrunk input again, and return the fault as it showed then, with how often. None if it never did.

    The tries end once it has shown on the first, or twice in all. Each looks for the node anew, and all but a warning's
    first use a fresh worker, so that nothing left by an earlier run is taken for the fault.
    """
    symptom, shown = fault.symptom, 0
    for tries in range(1, _CONFIRMATIONS + 1):
        if tries > 1 or not fault.warning:  # a warning that shows at once is not worth loading the model again
            oracle.variant.runner.restart()
        result = oracle.examine(fault.failing, [symptom.kind], exact=True)
        of_its_kind = [seen for seen in result.symptoms if seen.kind == symptom.kind]
        if of_its_kind:
            symptom = result.shows(symptom.identity) or of_its_kind[0]
            shown += 1
        if shown == tries or shown > 1:
            break
    # Two results that differed in one session are proof enough, whatever a fresh process does.
    if not shown and symptom.kind != UNSTEADY:
        return None
    return dataclasses.replace(fault, symptom=symptom, comes_and_goes=(shown, tries) if shown < tries else None)


def _explain(inquiry: Inquiry, fault: Fault, suggester: Suggester, is_periodic: bool) -> Fault:
    """Return the fault with the reference's opinion, a repair and a cause. An interruption keeps what is found."""
    oracle = inquiry.oracle
    with contextlib.suppress(Interrupted):
        if fault.symptom.kind == "error":
            fault = dataclasses.replace(fault, opinion=second_opinion(oracle, fault.failing))
        fault = dataclasses.replace(fault, suggestion=suggester.suggest(fault, inquiry.results))
        fault = dataclasses.replace(fault, cause=find_cause(oracle, fault, is_periodic))
    if _is_never_finite(oracle, fault):
        return dataclasses.replace(fault, warning=WarningReason(Because.NEVER_FINITE))
    if fault.symptom.kind == "empty_output" and fault.cause and fault.cause.found_nothing:
        return dataclasses.replace(fault, warning=WarningReason(Because.NOTHING_FOUND))
    if _has_declared_number_when_large(oracle, fault):
        return dataclasses.replace(fault, warning=WarningReason(Because.TOO_SMALL_FOR_DECLARED))
    return fault


def _has_declared_number_when_large(oracle: Oracle, fault: Fault) -> bool:
    """Whether an axis that seemed to be declared with a stale number has just that size for all large inputs."""
    symptom, proof = fault.symptom, oracle.proof
    if not isinstance(symptom, Misdeclared) or fault.warning != WarningReason(Because.STALE_NUMBER):
        return False
    large = proof.least | dict.fromkeys(oracle.space.dims, _LARGE_SIZE)
    kept = proof.promise(oracle.variant.outputs, symptom.output, symptom.axis)
    return kept is not None and is_impossible(~kept, TRUE, large)


def _is_periodic(group: Group) -> bool:
    """Whether every multiple of some size passes. That size is then meant, and was not baked in."""
    allowed = [size_set(limit.demand) for limit in group.limits]
    return any(sizes and sizes.period > 1 for sizes in allowed)


def _is_never_finite(oracle: Oracle, fault: Fault) -> bool:
    """Whether a NaN or an infinity showed on every input that was tried, with nothing to explain it.

    Our generated values may then be at fault, and not the model.
    """
    has_damaged_weight = fault.cause is not None and fault.cause.why is Why.DAMAGED_WEIGHT
    is_explained = bool(oracle.space.samples or fault.warning or has_damaged_weight)
    return fault.symptom.kind == "nonfinite" and fault.passing is None and fault.is_shrunk and not is_explained
