"""The one question that every candidate is asked: does it still show the same fault, and only on its failing input?"""

from functools import cached_property

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks import CHECKS
from shapefuzz.checks.check import Check
from shapefuzz.checks.runner import CheckRunner, Observation
from shapefuzz.compare.run import Run
from shapefuzz.core.symptoms import Misdeclared, Raised, Symptom
from shapefuzz.core.verdicts import symptoms_of
from shapefuzz.model import blaming
from shapefuzz.model.variant import Variant
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.search.oracle import Oracle

# A hang is believed once the failing input has taken this many times as long as the passing one.
_HANG_FACTOR = 50
_SHORTEST_HANG = 0.2


class Judge:
    """Holds edited models against the fault that the user's model showed."""

    def __init__(self, oracle: Oracle, symptom: Symptom, passing: Feed | None) -> None:
        """The symptom and the passing input are those of the whole model."""
        self._whole, self._criteria = oracle.variant, oracle.checks.criteria
        self._symptom, self._passing = symptom, passing
        self._kind = symptom.kind
        self._node = symptom.node

    def symptom_of(self, candidate: Reproducer, variant: Variant) -> Symptom | None:
        """Return the fault as a candidate shows it. None if it shows another or none, or if its passing input fails."""
        if self._kind in CHECKS:
            return self._checked(candidate, variant)
        return self._raised(candidate, variant)

    def _checked(self, candidate: Reproducer, variant: Variant) -> Symptom | None:
        """Do `symptom_of` for a fault that a check sees in a run that returns, such as a wrong number."""
        if candidate.passing is not None:
            run = self._run(variant, candidate.passing)
            if not run.outcome.ok or any(_fails(check, run) for check in self._checks_to_pass):
                return None
        run = self._run(variant, candidate.failing)
        if not run.outcome.ok:
            return None
        verdicts = CheckRunner(variant, [self._kind], run.criteria).judge(
            Observation(run.feed, run.outcome), [self._kind]
        )
        return next(filter(self._is_alike, symptoms_of(verdicts)), None)

    def _run(self, variant: Variant, feed: Feed) -> Run:
        return Run(variant, feed, variant.run(feed, data=True), self._criteria)

    @cached_property
    def _checks_to_pass(self) -> list[Check]:
        """The checks that a candidate's passing input must pass: the fault's own, and that of the declared shapes.

        The second keeps an edit from breaking a declared shape. It is left out if the whole model breaks one already.
        """
        own, shapes = CHECKS[self._kind], CHECKS[Misdeclared.kind]
        if own is shapes or self._passing is None:
            return [own]
        whole = Run(self._whole, self._passing, self._whole.run(self._passing), self._criteria)
        return [own] if _fails(shapes, whole) else [own, shapes]

    def _is_alike(self, symptom: Symptom) -> bool:
        """Whether a symptom is the fault that is being reduced: the same node, signature and reason for a warning."""
        first = self._symptom
        is_in_place = symptom.node == first.node or symptom.kind == "interface"
        return is_in_place and symptom.signature == first.signature and symptom.warning == first.warning

    def _raised(self, candidate: Reproducer, variant: Variant) -> Symptom | None:
        """Do `symptom_of` for a fault in which the runtime refuses the model, raises, dies or hangs."""
        timeout = 0.0  # the user's own
        if candidate.passing is not None:
            passed = variant.run(candidate.passing)
            if not passed.ok:
                return None
            if self._kind == "hang":
                timeout = max(_SHORTEST_HANG, _HANG_FACTOR * passed.seconds)
        outcome = variant.run(candidate.failing, timeout=timeout)
        if outcome.status != self._kind:
            return None
        symptom = self._with_node(outcome, candidate, variant)
        is_same = symptom.node == self._node and self._says_the_same(symptom, candidate)
        return symptom if is_same or self._kind == "hang" else None

    def _with_node(self, outcome: Outcome, candidate: Reproducer, variant: Variant) -> Raised:
        """Return the symptom of a failed run, with the node that the runtime names, or else with the fault's own.

        Unless the message names the fault's node at once, it takes a run without optimisation to ask.
        """
        at_same_node = Raised(kind=self._kind, message=outcome.said, node=self._node)
        if self._node in outcome.nodes[:1] and self._says_the_same(at_same_node, candidate):
            return at_same_node
        return blaming.as_named(variant, candidate.failing, outcome) or at_same_node

    def _says_the_same(self, symptom: Raised, candidate: Reproducer) -> bool:
        """Whether an error says what the original one did. Its numbers may differ, as long as there is a passing input.

        With none, only the numbers in the message show that an edit has made no new fault.
        """
        first = self._symptom
        if candidate.passing is None and symptom.kind != "crash":
            return isinstance(first, Raised) and symptom.message == first.message
        return symptom.signature == first.signature


def _fails(check: Check, run: Run) -> bool:
    return any(isinstance(seen, Symptom) for seen in check.detect(run))
