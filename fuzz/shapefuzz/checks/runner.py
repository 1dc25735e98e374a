"""Puts the checks to a run, and gives a verdict for each."""

import dataclasses
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.ops import nodes_with
from shapefuzz.checks import CHECKS, COMPARING_KINDS, KINDS_OF_VALUES, UNSTEADY, detect_unsteadiness
from shapefuzz.checks.check import Check
from shapefuzz.checks.locating import Locator
from shapefuzz.compare.float_copy import float_copy, is_quantised
from shapefuzz.compare.run import Criteria, Run
from shapefuzz.compare.tolerance import Precision, Sides, StatedTolerance, tolerance_for
from shapefuzz.core.symptoms import Identity, Raised, Symptom
from shapefuzz.core.verdicts import (
    DoesNotApply,
    Fail,
    Measurement,
    NotChecked,
    Pass,
    SkipReason,
    Verdict,
    Verdicts,
    symptoms_of,
)
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome

# The costly checks of a case that runs this long are asked one by one, so that the time can end between them.
SLOW_SECONDS = 0.2
# All that one check has yielded for one run.
Sightings = list[Symptom | NotChecked | Measurement]


class Observation(NamedTuple):
    """A run, and what some checks have seen in it. No node has been looked for yet."""

    feed: Feed
    outcome: Outcome
    # By the kind of check.
    seen: Mapping[str, Sightings] = MappingProxyType({})


class CheckRunner:
    """The checks that are wanted for one model.

    Some methods take a `situation`: a key that is equal for cases which are so alike that a node which was found for
    one is worth trying first for the next. With None, every node is found afresh.
    """

    def __init__(self, variant: Variant, kinds: Collection[str], criteria: Criteria) -> None:
        self.variant = variant
        self.criteria = criteria
        self._wanted = {
            kind: check
            for kind, check in CHECKS.items()
            if kind in kinds and (criteria.reference or not check.needs_reference)
        }
        self.locator = Locator(variant)
        self._obstacles: dict[str, NotChecked | None] = {}
        # The faults that have shown on an input whose results repeat. Their later cases need no such control.
        self._steady_faults: set[Identity] = set()

    def _obstacle(self, kind: str) -> NotChecked | None:
        """Return why a check says nothing about this model, or None if it can be made.

        Asking may load a model, so each check is asked once, and only when it is needed.
        """
        if kind not in self._obstacles:
            self._obstacles[kind] = CHECKS[kind].rules_out(self.variant, self.criteria)
        return self._obstacles[kind]

    @property
    def ruled_out(self) -> dict[str, NotChecked]:
        """The checks that were wanted, and that say nothing about this model."""
        return {kind: obstacle for kind in self._wanted if (obstacle := self._obstacle(kind))}

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The checks that were wanted, and can be made."""
        return frozenset(self._wanted.keys() - self.ruled_out.keys())

    def run(self, feed: Feed, kinds: Collection[str], timeout: float = 0, soft_timeout: float = 0) -> Outcome:
        """Run a feed, and fetch the outputs' values if one of these checks needs them."""
        needs_values = not COMPARING_KINDS.isdisjoint(kinds)
        return self.variant.run(feed, data=needs_values, timeout=timeout, soft_timeout=soft_timeout)

    def observe(self, feed: Feed, kinds: Collection[str], timeout: float, soft_timeout: float) -> Observation:
        """Run a feed, and let these checks look at it, unless it is so slow that the time might end between them.

        No earlier case plays a part, so cases may be observed in any order.
        """
        outcome = self.run(feed, kinds, timeout, soft_timeout)
        if not outcome.ok or outcome.seconds > SLOW_SECONDS:
            return Observation(feed, outcome)
        run = Run(self.variant, feed, outcome, self.criteria)
        seen = {kind: list(check.detect(run)) for kind, check in self._wanted.items() if kind in kinds}
        return Observation(feed, outcome, seen)

    def verdicts(self, feed: Feed) -> Verdicts:
        """All that one feed shows. A run that raises gets that verdict alone."""
        outcome = self.run(feed, self._wanted)
        if outcome.ok:
            return self.judge(Observation(feed, outcome), self._wanted)
        return {outcome.status: Fail((self.raised(feed, outcome),))}

    def raised(self, feed: Feed, outcome: Outcome, situation: Hashable = None, timeout: float = 0) -> Raised:
        """The symptom of a run that did not return, with its node."""
        return self.locator.raised(feed, outcome, situation, timeout)

    def judge(self, observation: Observation, kinds: Collection[str], situation: Hashable = None) -> Verdicts:
        """Return the verdict of each of these checks on a run that returned. Those that have not seen it yet look now.

        Where one input gives different results, its values tell nothing. So when a check of the values fails, the input
        is run again, and the failure counts only if the results repeat.
        """
        run = Run(self.variant, observation.feed, observation.outcome, self.criteria)
        verdicts: dict[str, Verdict] = {}
        # The closer look at whether the results vary. It is taken once some check of the values has failed.
        steadiness: Verdict | None = None
        for kind, check in self._wanted.items():
            if kind not in kinds or kind in verdicts:
                continue
            if kind in KINDS_OF_VALUES and _has_failure(steadiness or verdicts.get(UNSTEADY)):
                verdicts[kind] = NotChecked(SkipReason.UNSTEADY)
                continue
            verdicts[kind] = self._obstacle(kind) or self._ask(check, run, observation.seen.get(kind), situation)
            faults = {symptom.identity for symptom in symptoms_of({kind: verdicts[kind]}) if not symptom.warning}
            is_known = situation is not None and faults <= self._steady_faults
            if kind in KINDS_OF_VALUES and faults and not is_known and steadiness is None:
                steadiness = self._conclude(CHECKS[UNSTEADY], run, detect_unsteadiness(run), situation)
                if _has_failure(steadiness):
                    verdicts[kind] = NotChecked(SkipReason.UNSTEADY)
                    if UNSTEADY in self._wanted:
                        verdicts[UNSTEADY] = steadiness
                else:
                    self._steady_faults |= faults
        return verdicts

    def _ask(self, check: Check, run: Run, seen: Sightings | None, situation: Hashable) -> Verdict:
        """Return one check's verdict on a run. A symptom that quantisation may explain goes through a control."""
        if seen is None:
            seen = list(check.detect(run))
        has_symptom = any(isinstance(each, Symptom) for each in seen)
        if has_symptom and check.needs_float_control and self._is_quantised:
            return self._with_float_control(check, run, seen, situation)
        return self._conclude(check, run, seen, situation)

    def _conclude(
        self, check: Check, run: Run, found: Iterable[Symptom | NotChecked | Measurement], situation: Hashable
    ) -> Verdict:
        """Turn what a check has yielded into one verdict.

        It fails if a symptom survives the search for its node. Otherwise the last reason for not checking decides,
        and with no such reason it passes.
        """
        seen = list(found)
        measurement = next((each for each in seen if isinstance(each, Measurement)), None)
        symptoms = [each for each in seen if isinstance(each, Symptom)]
        state = self.variant.semantics.state
        if state and (check.compares or check.reads_values):  # the unused part of a fixed cache may hold anything
            symptoms = [symptom for symptom in symptoms if symptom.output not in state.buffers]
        if located := self.locator.locate(check, run, symptoms, situation):
            return Fail(tuple(located), measurement=measurement)
        unchecked = [each for each in seen if isinstance(each, NotChecked)]
        if symptoms and check.compares:  # a control put each difference down to rounding, which may hide a real one
            unchecked.append(NotChecked(SkipReason.ILL_CONDITIONED))
        if unchecked and not isinstance(unchecked[-1], DoesNotApply):
            return dataclasses.replace(unchecked[-1], measurement=measurement)
        return Pass(is_trivial=bool(unchecked), measurement=measurement)

    def _with_float_control(self, check: Check, run: Run, seen: Sightings, situation: Hashable) -> Verdict:
        """Return the verdict on a quantised model's symptoms, by asking the check again of a float copy.

        Quantisation explains a difference only if that is gone once no activation is rounded. It is then a warning
        under dynamic quantisation, and a pass under fixed scales.
        """
        control = run.on(self._float_copy) if self._float_copy else None
        if control is None or not control.outcome.ok:
            return self._without_float_control(check, run, seen, situation)
        # The copy has a situation of its own. Otherwise we would get back the node that was blamed on quantisation.
        apart = None if situation is None else ("float copy", situation)
        verdict = self._conclude(check, control, check.detect(control), apart)
        if not isinstance(verdict, Pass) or not self._shares_scales:
            return verdict
        return self._conclude(check, run, _downgraded(seen, Because.QUANTISED), situation)

    def _without_float_control(self, check: Check, run: Run, seen: Sightings, situation: Hashable) -> Verdict:
        """Return the verdict on a quantised model's symptoms, where no float copy runs.

        Fixed scales move a result by a step at most, so the check is asked again with that tolerance. Shared scales
        have no such bound, so there the symptoms are only warnings.
        """
        if self._shares_scales:
            return self._conclude(check, run, _downgraded(seen, Because.NO_FLOAT_COPY), situation)
        step = tolerance_for(Sides.OTHER_SHAPES, Precision.QUANTISED, run.criteria.stated)
        coarse = run._replace(criteria=run.criteria._replace(stated=StatedTolerance(step.absolute, step.relative)))
        return self._conclude(check, coarse, check.detect(coarse), situation)

    @cached_property
    def _is_quantised(self) -> bool:
        return is_quantised(self.variant.graph)

    @cached_property
    def _shares_scales(self) -> bool:
        """Whether the model quantises dynamically.

        That takes one scale from a whole tensor, so rows, padding and pieces affect each other.
        """
        return bool(nodes_with(self.variant.graph, "quantises dynamically"))

    @cached_property
    def _float_copy(self) -> Variant | None:
        model = float_copy(self.variant.graph)
        return None if model is None else self.variant.edited(model)


def _has_failure(verdict: Verdict | None) -> bool:
    return isinstance(verdict, Fail) and any(symptom.warning is None for symptom in verdict.symptoms)


def _downgraded(seen: Sightings, because: Because) -> Sightings:
    """Return what a check has seen, with each symptom made a warning for this reason."""
    warning = WarningReason(because)
    return [dataclasses.replace(each, warning=warning) if isinstance(each, Symptom) else each for each in seen]
