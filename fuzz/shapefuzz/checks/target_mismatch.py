"""Does the compared target, or the reference, give another outcome, other shapes or other values?"""

import dataclasses
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks.check import Check, Seen
from shapefuzz.compare import agreement
from shapefuzz.compare.controls import fed_operands, is_sensitive, rounding_explains
from shapefuzz.compare.divergence import find_divergence
from shapefuzz.compare.references import Reference
from shapefuzz.compare.references.reference import Answer
from shapefuzz.compare.relations import finite_on_both_sides
from shapefuzz.compare.run import Criteria, Run
from shapefuzz.compare.tolerance import Sides, Tolerance, largest_gap, tolerance_for
from shapefuzz.core.symptoms import Shape, Symptom
from shapefuzz.core.verdicts import Measurement, NotChecked, SkipReason
from shapefuzz.model.tracing import arrays_of, first_node_where
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome, Value

# A second target has hung, and is not merely slower, once it has taken this many times as long.
_HANG_FACTOR = 100


@dataclass(frozen=True, kw_only=True)
class Mismatch(agreement.Disagreement):
    """The other side gives something else. In the subclasses, "here" is the model and "there" the other side."""

    kind: str = "target_mismatch"
    # For a converted file: what it calls each input and output, and the order of its axes.
    layouts: Mapping[str, Any]
    # How the other side's run ended.
    status: str = "ok"

    @property
    def signature(self) -> Hashable:
        return self.status

    @property
    def is_diffuse(self) -> bool:
        return self.tolerance.overall and isinstance(self, OtherValues)


@dataclass(frozen=True, kw_only=True)
class FailsThere(Mismatch):
    message: str


@dataclass(frozen=True, kw_only=True)
class OtherShape(Mismatch):
    ours: Shape | None
    theirs: Shape | None


class NotFiniteThere(Mismatch):
    pass


class NotFiniteHere(Mismatch):
    pass


@dataclass(frozen=True, kw_only=True)
class OtherValues(Mismatch):
    gap: float


def rules_out(variant: Variant, criteria: Criteria) -> NotChecked | None:
    return criteria.reference.rules_out(variant) if criteria.reference else None


def detect(run: Run) -> Seen:
    """Run the feed on the other side, and yield each way in which that differs, and then how large the error is."""
    reference = run.criteria.reference
    assert reference
    judgements = [_judge(run, reference, answer) for answer in reference.answers(run.variant, run.feed)]
    # Where a converted file's layout is open, the one that agrees best is the right one.
    best = min(judgements, key=_badness)
    yield from best.seen
    if best.measurement:
        yield best.measurement


class _Judgement(NamedTuple):
    seen: list[Symptom | NotChecked]
    measurement: Measurement | None = None


def _badness(judgement: _Judgement) -> tuple[bool, float]:
    """Sort first the judgements that have nothing to report, and then by the size of the error."""
    error = judgement.measurement.error if judgement.measurement else None
    return bool(judgement.seen), error or 0


def _judge(run: Run, reference: Reference, answer: Answer) -> _Judgement:
    """Hold the model's run against one answer of the other side, whether that returned or failed."""
    if isinstance(answer.outcome, NotChecked):
        return _Judgement([answer.outcome])
    comparison = _Comparison(run, reference, answer.outcome, answer.layouts)
    return comparison.of_outputs() if answer.outcome.ok else comparison.of_failure()


class _Comparison:
    """One run of the model beside one answer of the reference."""

    def __init__(self, run: Run, reference: Reference, theirs: Outcome, layouts: Mapping[str, Any]) -> None:
        self._run, self._reference, self._theirs = run, reference, theirs
        self._precision = agreement.coarsest_precision(run.variant, reference, theirs)
        self._tolerance = tolerance_for(Sides.OTHER_MODEL, self._precision, run.criteria.stated)
        self._facts: dict[str, Any] = {"other": reference.side, "tolerance": self._tolerance, "layouts": layouts}

    def of_failure(self) -> _Judgement:
        """Judge a run that returned here and failed there.

        That is a symptom only on a second target. A source or an original says what is right, so it may refuse an
        input.
        """
        theirs, reference = self._theirs, self._reference
        is_far_slower = not reference.may_be_slower and theirs.seconds >= _HANG_FACTOR * self._run.outcome.seconds
        if theirs.at_load or theirs.status == "out_of_memory" or (theirs.status == "hang" and not is_far_slower):
            return _Judgement([NotChecked(SkipReason.REFERENCE_TOO_SLOW)])
        if reference.is_authority:
            return _Judgement([NotChecked(SkipReason.REFERENCE_RAISES, (theirs.said,))])
        symptom = FailsThere(message=theirs.said, status=theirs.status, **self._facts)
        return _Judgement([symptom], Measurement(math.inf, self._tolerance.relative))

    def of_outputs(self) -> _Judgement:
        """Compare each tensor that both sides returned and that is not random, and measure the worst error."""
        ours, theirs = self._run.outcome.outputs, self._theirs.outputs
        names = [name for name in ours if name in theirs and name not in self._run.variant.random_values]
        names = [name for name in names if ours[name].shape is not None and theirs[name].shape is not None]
        if not names and self._reference.is_authority:
            return _Judgement([NotChecked(SkipReason.NO_COMMON_OUTPUT)])
        seen: list[Symptom | NotChecked] = []
        errors = []
        for name in names:
            found = self._difference(name, ours[name], theirs[name])
            if isinstance(found, Symptom):
                found = self._excuse(name) or found
            if found:
                seen.append(found)
            if isinstance(found, NotChecked) or (found is None and ours[name].is_empty):
                continue
            if found is None or isinstance(found, OtherValues):
                errors.append(self._tolerance.error(*finite_on_both_sides(theirs[name].data, ours[name].data)))
            else:
                errors.append(math.inf)  # no number measures another shape, or a NaN
        return _Judgement(seen, Measurement(max(errors, default=None), self._tolerance.relative, frozenset(names)))

    def _difference(self, name: str, ours: Value, theirs: Value) -> Mismatch | NotChecked | None:
        """Return how one output differs between the sides, or why it cannot be compared. None if it agrees."""
        if (ours.dtype == "string") != (theirs.dtype == "string"):
            return NotChecked(SkipReason.TEXT_AND_NUMBERS)
        if ours.shape != theirs.shape:
            return OtherShape(output=name, ours=ours.shape, theirs=theirs.shape, **self._facts)
        if not isinstance(ours.data, np.ndarray) or not isinstance(theirs.data, np.ndarray):
            return NotChecked(SkipReason.TOO_LARGE)
        if ours.has_nan or ours.has_inf or theirs.has_nan or theirs.has_inf:
            finite_here, finite_there = np.isfinite(ours.data.astype(complex)), np.isfinite(theirs.data.astype(complex))
            if (finite_there & ~finite_here).any():
                return NotFiniteHere(output=name, **self._facts)
            if (finite_here & ~finite_there).any() and not self._reference.is_authority:
                return NotFiniteThere(output=name, **self._facts)
            if not finite_there.any():
                return NotChecked(SkipReason.REFERENCE_NOT_FINITE)
        expected, got = finite_on_both_sides(theirs.data, ours.data)
        if self._tolerance.differ(expected, got):
            return OtherValues(output=name, gap=largest_gap(expected, got), **self._facts)
        return None

    def _excuse(self, name: str) -> NotChecked | None:
        """Return why a difference in an output says nothing, or None if it is a fault."""
        run, expected = self._run, self._theirs.outputs[name]

        def theirs_on(feed: Feed) -> Value | None:
            outcome = self._reference.run(run.variant, feed)
            return None if isinstance(outcome, NotChecked) else outcome.outputs.get(name)

        def differs_on(feed: Feed) -> bool | None:
            ours, theirs = run.variant.run(feed, data=True).outputs.get(name), theirs_on(feed)
            return isinstance(self._difference(name, ours, theirs), Symptom) if ours and theirs else None

        # A source may itself be random, as with dropout left on.
        again = theirs_on(run.feed) if self._reference.is_authority else None
        if again and isinstance(self._difference(name, again, expected), Symptom):
            return NotChecked(SkipReason.REFERENCE_UNSTEADY)
        if not isinstance(expected.data, np.ndarray) or not isinstance(run.outcome.outputs[name].data, np.ndarray):
            return None
        return agreement.excuse(run, name, expected.data, self._precision, self._tolerance, differs_on)


def locate(run: Run, symptom: Mismatch) -> list[Symptom]:
    """Return the symptom with the first node at which the sides differ, or nothing if rounding explains it.

    A second target runs any part of the graph, so the node is found by bisection. Any other reference cannot be cut
    like that, so the inner values that it shows are matched with the model's.
    """
    variant, reference = run.variant, run.criteria.reference
    assert reference
    if not reference.follows_edits:
        found = symptom.output and find_divergence(variant, reference, run.feed, symptom.output, symptom.tolerance)
        return [dataclasses.replace(symptom, node=found.node) if found else symptom]
    if isinstance(symptom, FailsThere) and symptom.status == "error":
        # Optimisation can move an error to a later node, so it is asked without it first.
        for optimise in (False, True):
            said = reference.runner.run(variant.program(optimise), variant.own_inputs(run.feed)).message
            if named := [name for name in messages.named_nodes(said) if name in variant.graph.nodes]:
                return [dataclasses.replace(symptom, node=named[0], message=messages.essence(said))]

    def differs(part: Variant) -> bool:
        again = run.on(part)
        return again.outcome.ok and any(isinstance(seen, Symptom) for seen in detect(again))

    ends = [symptom.output] if symptom.output else [port.name for port in variant.outputs]
    node = first_node_where(variant, ends, differs)
    if node is not None and symptom.output and _is_tipped_by_rounding(run, reference, node, symptom.tolerance):
        return []
    return [dataclasses.replace(symptom, node=node.name if node else None)]


def _is_tipped_by_rounding(run: Run, reference: Reference, node: onnx.NodeProto, tolerance: Tolerance) -> bool:
    """Whether a node's results differ only because the two sides round its operands differently."""
    variant = run.variant
    if not is_sensitive(node):
        return False
    names = [name for name in (*fed_operands(variant, node), *node.output) if name in variant.graph.producer]
    ours = run.on(variant.ending_at(names))
    theirs = reference.run(ours.variant, run.feed)
    if isinstance(theirs, NotChecked):
        return False
    expected, got = run.feed | arrays_of(ours.outcome.outputs), run.feed | arrays_of(theirs.outputs)
    return rounding_explains(variant, node, expected, got, tolerance)


# Every case is compared, since that is what --compare asks for.
CHECK = Check(Mismatch.kind, detect, locate, rules_out, compares=True, needs_reference=True)
