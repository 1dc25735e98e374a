"""From a suspect to a fault: shrink its input, confirm it, and find its sizes and its cause."""

import contextlib
import dataclasses
from dataclasses import dataclass

from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Cause, NeverFinite
from shapefuzz.core.stopping import Interrupted
from shapefuzz.search.envelope import Envelope
from shapefuzz.search.runlog import Suspect
from shapefuzz.search.searching import Search
from shapefuzz.triage.blockers import later_blockers
from shapefuzz.triage.causes import find_cause
from shapefuzz.triage.evidence import Evidence
from shapefuzz.triage.patterns import Pattern, find_pattern
from shapefuzz.triage.shrinking import Pair, shrink

_CONFIRMATIONS = 3


@dataclass(frozen=True)
class Fault:
    pair: Pair
    evidence: Evidence
    pattern: Pattern
    cause: Cause | None
    # What else stops the input once the cause is mended.
    later: tuple[Cause, ...]
    flaky: bool
    sets_limit: bool


def investigate(search: Search, suspect: Suspect, seconds: float) -> Fault:
    executor = search.variant.executor
    executor.main.expect_restart()
    executor.side.start()
    search.variant.working.start_digest()
    pair = shrink(search, suspect, Budget.of(seconds))
    cause, flaky, later = None, False, []
    with contextlib.suppress(Interrupted):
        flaky = not _confirm(search, pair)
    if not search.log.bases:  # where nothing passes, no input is known to be valid
        pair.caveat = suspect.caveat
    if pair.symptom.kind == "nonfinite" and pair.passing is None and pair.finished:
        pair.caveat = pair.caveat or NeverFinite()
    envelope = Envelope(search.log)
    is_periodic = any(envelope.overall(label).period for label in pair.dims)
    evidence = dataclasses.replace(_evidence(search, pair), is_periodic=is_periodic)
    with contextlib.suppress(Interrupted):
        cause = find_cause(evidence)
        later = later_blockers(evidence, cause, Budget.of(seconds)) if cause and not pair.caveat else []
    pattern = find_pattern(search.space, envelope, pair, bool(cause and cause.found_nothing))
    return Fault(pair, evidence, pattern, cause, tuple(later), flaky, envelope.is_at_an_edge(pair.symptom.identity))


def _evidence(search: Search, pair: Pair) -> Evidence:
    feed, base = search.space.feed, search.log.base_for(pair.failing)
    evidence = Evidence(search.variant, search.examiner.stated, pair.symptom, feed(pair.failing), None)
    if pair.passing is None or base is None:
        return evidence
    roomy = pair.passing.resized({name: size for name, size in base.sizes.items() if name not in pair.dims})
    roomy = roomy if search.space.admits(roomy) else pair.passing
    return dataclasses.replace(evidence, passing=feed(pair.passing), roomy=feed(roomy))


def _confirm(search: Search, pair: Pair) -> bool:
    """Whether the shrunk input shows the fault in a fresh worker. Its node is found afresh, for this very input."""
    kind = pair.symptom.kind
    for _ in range(_CONFIRMATIONS):
        search.variant.runner.restart()
        result = search.examine(pair.failing, [kind], exact=True)
        alike = [symptom for symptom in result.symptoms if symptom.kind == kind]
        if alike:
            pair.symptom = result.shows(pair.symptom.identity) or alike[0]
            return True
    return False
