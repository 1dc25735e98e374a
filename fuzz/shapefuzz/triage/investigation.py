"""From a group of candidates to a fault: shrink its input, confirm it, and find its sizes and its cause."""

import contextlib
import dataclasses
from typing import NamedTuple

from hypothesis_onnx.shapes.periodic import size_set
from shapefuzz.checks import UNSTEADY
from shapefuzz.core.budget import Budget
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.faults import Fault, Pair
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.symptoms import INPUT_INDEPENDENT, Symptom
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.search.downgrade import second_opinion
from shapefuzz.search.oracle import Oracle
from shapefuzz.triage.causes import find_cause
from shapefuzz.triage.evidence import Evidence
from shapefuzz.triage.grouping import Group
from shapefuzz.triage.inquiry import Inquiry
from shapefuzz.triage.shrinking import shrink, solved_pair
from shapefuzz.triage.suggestions import Suggester
from shapefuzz.triage.triggers import find_trigger

# A fault that shows one time in two is missed in so many fresh workers once in 250 runs.
_CONFIRMATIONS = 8


class _Confirmation(NamedTuple):
    symptom: Symptom
    # In how many fresh workers it showed, and in how many it was tried.
    shown: int = 1
    tries: int = 1


def investigate(inquiry: Inquiry, group: Group, suggester: Suggester, seconds: float) -> Fault | None:
    """Return the fault behind a group of failing cases, with its smallest input, its sizes and its cause.

    It is None if the fault never shows again. Shrinking gets `seconds`, and so does finding the sizes that fail.
    """
    oracle = inquiry.oracle
    oracle.variant.executor.side.start()
    oracle.variant.working.start_digest()
    pair, confirmation = _smallest_pair(inquiry, group, Budget.of(seconds))
    # Two results that differed in one session are proof enough, whatever a fresh process does.
    if not confirmation.shown and pair.symptom.kind != UNSTEADY:
        return None

    evidence = Evidence.of(oracle, pair)
    cause = opinion = suggestion = None
    with contextlib.suppress(Interrupted):
        if pair.symptom.kind == "error":
            opinion = second_opinion(oracle, pair.failing)
        suggestion = suggester.suggest(evidence)
        cause = find_cause(evidence, suggestion, _is_periodic(group), oracle.proof)
    if _is_never_finite(oracle, pair, cause):
        pair = dataclasses.replace(pair, warning=WarningReason(Because.NEVER_FINITE))

    is_flaky = confirmation.shown < confirmation.tries
    follows_no_size = is_flaky or pair.symptom.kind in INPUT_INDEPENDENT or bool(cause and cause.found_nothing)
    if pair.symptom.kind == "crash":
        inquiry.expect_crash(pair)
    with oracle.checks.locator.expecting(pair.symptom):
        trigger = find_trigger(inquiry, group, pair, Budget.of(0 if follows_no_size else seconds))
    comes_and_goes = (confirmation.shown, confirmation.tries) if is_flaky else None
    return Fault(pair, trigger, cause, suggestion, comes_and_goes, opinion)


def _smallest_pair(inquiry: Inquiry, group: Group, budget: Budget) -> tuple[Pair, _Confirmation]:
    """Return the smallest failing input with its nearest passing one, and how often the fault showed again."""
    oracle, leader = inquiry.oracle, group.leader
    # What the graph predicted and the runtime then did is no accident, and needs no shrinking.
    solved = solved_pair(inquiry, leader, budget) if group.limits else None
    with oracle.checks.locator.expecting(leader.symptom):
        pair = solved or shrink(inquiry, leader, budget)
    confirmation = _Confirmation(pair.symptom)
    if not solved:
        with contextlib.suppress(Interrupted):
            confirmation = _confirm(oracle, pair)
    warning = pair.warning if oracle.bases else leader.warning  # where nothing passes, no input is known to be valid
    return dataclasses.replace(pair, symptom=confirmation.symptom, warning=warning), confirmation


def _confirm(oracle: Oracle, pair: Pair) -> _Confirmation:
    """Run the shrunk input again, and return how often the fault showed in how many tries.

    The tries end once it has shown on the first, or twice in all. Each looks for the node anew, and all but a warning's
    first use a fresh worker, so that nothing left by an earlier run is taken for the fault.
    """
    symptom, shown = pair.symptom, 0
    for tries in range(1, _CONFIRMATIONS + 1):
        if tries > 1 or not pair.warning:  # a warning that shows at once is not worth loading the model again
            oracle.variant.runner.restart()
        result = oracle.examine(pair.failing, [symptom.kind], exact=True)
        of_its_kind = [seen for seen in result.symptoms if seen.kind == symptom.kind]
        if of_its_kind:
            symptom = result.shows(symptom.identity) or of_its_kind[0]
            shown += 1
        if shown == tries or shown > 1:
            break
    return _Confirmation(symptom, shown, tries)


def _is_periodic(group: Group) -> bool:
    """Whether every multiple of some size passes. That size is then meant, and was not baked in."""
    allowed = [size_set(limit.demand) for limit in group.limits]
    return any(sizes and sizes.period > 1 for sizes in allowed)


def _is_never_finite(oracle: Oracle, pair: Pair, cause: Cause | None) -> bool:
    """Whether a NaN or an infinity showed on every input that was tried, with nothing to explain it.

    Our generated values may then be at fault, and not the model.
    """
    is_explained = bool(oracle.space.samples or pair.warning or (cause and cause.why is Why.DAMAGED_WEIGHT))
    return pair.symptom.kind == "nonfinite" and pair.passing is None and pair.finished and not is_explained
