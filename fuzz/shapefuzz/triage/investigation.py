"""From a group of suspects to a fault: shrink its input, confirm it, and find its sizes and its cause."""

import contextlib
import dataclasses
from dataclasses import dataclass

from hypothesis_onnx.shapes.simplify import size_set
from shapefuzz.checks import WHATEVER_THE_INPUT
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Cause, NeverFinite, Why
from shapefuzz.core.stopping import Interrupted
from shapefuzz.core.verdicts import Statement
from shapefuzz.search.searching import Search
from shapefuzz.triage.causes import find_cause
from shapefuzz.triage.evidence import Evidence
from shapefuzz.triage.grouping import Group
from shapefuzz.triage.patterns import Pattern, find_pattern
from shapefuzz.triage.shrinking import Pair, shrink, solved_pair
from shapefuzz.triage.suggestions import suggest

# A fault that shows one time in two is missed in so many fresh workers once in 250 runs.
_CONFIRMATIONS = 8


@dataclass(frozen=True)
class Fault:
    pair: Pair
    evidence: Evidence
    pattern: Pattern
    cause: Cause | None
    # In how many fresh workers it showed, and of how many, if not in all.
    comes_and_goes: tuple[int, int] | None
    # What the reference does with the input, where the model raises.
    opinion: Statement | None


def investigate(search: Search, group: Group, seconds: float) -> Fault | None:
    """None for a fault that never shows again."""
    executor, suspect = search.variant.executor, group.suspects[0]
    executor.side.start()
    search.variant.working.start_digest()
    # What the graph predicted and the runtime then did is no accident, and needs no shrinking.
    solved = solved_pair(search, suspect, Budget.of(seconds)) if group.limits else None
    pair = solved or shrink(search, suspect, Budget.of(seconds))
    cause, opinion, (shown, tries) = None, None, (1, 1)
    with contextlib.suppress(Interrupted):
        shown, tries = (1, 1) if solved else _confirm(search, pair)
    if not shown:
        return None
    if not search.log.bases:  # where nothing passes, no input is known to be valid
        pair.caveat = suspect.caveat
    is_periodic = any((members := size_set(limit.demand)) and members.period > 1 for limit in group.limits)
    evidence = dataclasses.replace(_evidence(search, pair), is_periodic=is_periodic)
    with contextlib.suppress(Interrupted):
        opinion = search.second_opinion(pair.failing) if pair.symptom.kind == "error" else None
        evidence = dataclasses.replace(evidence, suggestion=suggest(evidence, search))
        cause = find_cause(evidence)
    is_unexplained = not (search.space.samples or (cause and cause.why is Why.DAMAGED_WEIGHT))
    if pair.symptom.kind == "nonfinite" and pair.passing is None and pair.finished and is_unexplained:
        pair.caveat = pair.caveat or NeverFinite()
    is_plain = shown < tries or pair.symptom.kind in WHATEVER_THE_INPUT or bool(cause and cause.found_nothing)
    pattern = find_pattern(search, group, pair, Budget.of(0 if is_plain else seconds))
    return Fault(pair, evidence, pattern, cause, (shown, tries) if shown < tries else None, opinion)


def _evidence(search: Search, pair: Pair) -> Evidence:
    failing, passing = search.space.feed(pair.failing), search.space.feed(pair.passing) if pair.passing else None
    return Evidence(search.variant, search.examiner.stated, pair.symptom, failing, passing)


def _confirm(search: Search, pair: Pair) -> tuple[int, int]:
    """How often the shrunk input shows the fault in a fresh worker. Its node is found afresh, for this very input."""
    kind, shown = pair.symptom.kind, 0
    for tries in range(1, _CONFIRMATIONS + 1):
        if tries > 1 or not pair.caveat:  # a warning is not worth loading the model again
            search.variant.runner.restart()
        result = search.examine(pair.failing, [kind], exact=True)
        if alike := [symptom for symptom in result.symptoms if symptom.kind == kind]:
            pair.symptom = result.shows(pair.symptom.identity) or alike[0]
            shown += 1
        if shown == tries or shown > 1:
            break
    return shown, tries
