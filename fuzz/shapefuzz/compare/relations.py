"""Runs inputs that are related to a case, and compares the results that must then agree.

A check of this kind states only its `Relation`. Running, comparing, the noise control and repro.py are shared.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from shapefuzz.compare.controls import NoiseBaseline
from shapefuzz.compare.large_outputs import thinning_for
from shapefuzz.compare.run import Run, has_values
from shapefuzz.compare.tolerance import Tolerance, largest_gap
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.model.tracing import arrays_of
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome

Params = TypeVar("Params")
Results = Mapping[str, Array]
# A feed, and what the model returned for it.
Call = tuple[Feed, Results]
# What one output should be, and what it is.
Aligned = tuple[Array, Array]
# A related input that is larger than its case may take up to this many times --timeout.
_MOST_TIMEOUTS = 4


class RunModel(Protocol):
    """How a relation runs the model on a feed, so that the same code works in a check and in repro.py."""

    def __call__(self, feed: Feed, optimise: bool = True, filler: int = 0) -> Results:
        """With a `filler`, the model really runs again, and new memory holds that byte."""


@dataclass(frozen=True)
class Relation(Generic[Params]):
    """Two functions of plain NumPy, which a case's repro.py quotes.

    So they may use only `np`, other such functions, numbers, and the fields of their parameters.
    """

    # Makes the related inputs from a feed, and runs them. The first call gives what is expected.
    derive: Callable[[Feed, Params, RunModel], list[Call]]
    # Picks from the calls the two arrays that must agree for one output. None if they cannot be lined up.
    align: Callable[[list[Call], str, Params], Aligned | None]


@dataclass(frozen=True, kw_only=True)
class BrokenRelation(Symptom):
    """Two results that must agree do not. It holds all that repro.py needs to make the comparison again."""

    output: str
    params: Any
    tolerance: Tolerance
    gap: float


class Difference(NamedTuple):
    """Two results for one output that a relation says must agree, and that do not."""

    output: str
    expected: Array
    got: Array

    @property
    def gap(self) -> float:
        return largest_gap(self.expected, self.got)


class Incomparable(Exception):
    """The model refuses an input that a check made, or its results are too large to fetch."""

    def __init__(self, outcome: Outcome | None = None) -> None:
        self.outcome = outcome

    def as_verdict(self, otherwise: SkipReason) -> NotChecked:
        """Return "too large" if the run itself went well, and otherwise the given reason."""
        return NotChecked(SkipReason.TOO_LARGE if self.outcome and self.outcome.ok else otherwise)


class Comparer:
    """Compares related inputs of one case. It runs no feed twice."""

    def __init__(self, run: Run, tolerance: Tolerance, growth: float = 1, fed_back: Collection[str] = ()) -> None:
        """`growth` is how many times as large as the case's the related outputs get. `fed_back` are needed whole."""
        self.tolerance = tolerance
        thinning = thinning_for(run, growth, fed_back)
        self.is_thinned = thinning is not None
        self._variant = run.variant.thinned(thinning)
        self._timeout = run.variant.runner.timeout * min(growth, _MOST_TIMEOUTS)
        # The case's own run serves, unless it is needed thinned, or its values were not fetched.
        self._outcomes = [(run.feed, run.outcome)] if has_values(run.outcome) and not thinning else []
        self._baselines: list[tuple[Feed, NoiseBaseline]] = []

    def run(self, feed: Feed, optimise: bool = True, filler: int = 0) -> Results:
        """Return the outputs for a feed, from an earlier plain run if there was one.

        Raises Incomparable unless every tensor comes back.
        """
        if optimise and not filler:
            outcome = _recalled(self._outcomes, feed, lambda: self._variant.run(feed, data=True, timeout=self._timeout))
        else:
            outcome = self._variant.run(feed, data=True, optimise=optimise, filler=filler)
        if not outcome.ok or not has_values(outcome):
            raise Incomparable(outcome)
        return arrays_of(outcome.outputs)

    def differences(
        self, relation: Relation[Params], params: Params, calls: list[Call], outputs: Iterable[str]
    ) -> Iterator[Difference | NotChecked]:
        """Yield each output that breaks the relation. One that noise moves as far is not checked."""
        for output in outputs:
            aligned = relation.align(calls, output, params)
            if aligned is None or not self.tolerance.differ(*aligned):
                continue
            if self._is_noise(relation, params, calls, output, aligned):
                yield NotChecked(SkipReason.ILL_CONDITIONED)
            else:
                yield Difference(output, *aligned)

    def _is_noise(
        self, relation: Relation[Params], params: Params, calls: list[Call], output: str, aligned: Aligned
    ) -> bool:
        """Whether noise in the last digits of the first call's input moves an output about as far as was seen."""
        feed, results = calls[0]
        baseline = _recalled(self._baselines, feed, lambda: NoiseBaseline(self._variant, feed))
        error = self.tolerance.error(*aligned)
        if baseline.explains(output, results[output], error, self.tolerance):
            return True
        if output not in baseline.outputs:
            return False
        # The relation may look at a part whose values are much smaller than the whole output's.
        noisy = relation.align([(feed, baseline.outputs), *calls[1:]], output, params)
        return noisy is not None and baseline.is_comparable(self.tolerance.error(aligned[0], noisy[0]), error)


_Made = TypeVar("_Made")


def _recalled(known: list[tuple[Feed, _Made]], feed: Feed, make: Callable[[], _Made]) -> _Made:
    """Return what the list holds for this feed, after adding the result of `make` if it is new.

    It saves repeating a run. A feed holds arrays, and so cannot be the key of a dict.
    """
    for other, made in known:
        if all(_is_same(value, feed[name]) for name, value in other.items()):
            return made
    known.append((feed, make()))
    return known[-1][1]


def _is_same(left: Any, right: Any) -> bool:
    return left is right or (isinstance(left, np.ndarray) and np.array_equal(left, right))


def judged_outputs(variant: Variant) -> list[str]:
    """The tensors among the outputs that the inputs' values decide, and no random operator."""
    tensors = [port.name for port in variant.outputs if port.container == "tensor"]
    return [name for name in tensors if name in variant.data_values and name not in variant.random_values]


def nothing_to_judge(variant: Variant) -> NotChecked | None:
    """Return why no output's values can be compared, or None if some can."""
    if judged_outputs(variant):
        return None
    return NotChecked(SkipReason.ALL_RANDOM if variant.is_all_random else SkipReason.NO_DATA_OUTPUT)


def is_alike_along(value: object, axis: int) -> bool:
    """Whether all slices along an axis are equal. Mixing them up would then not show."""
    return isinstance(value, np.ndarray) and (not value.size or bool((value == value.take([0], axis)).all()))


def finite_on_both_sides(expected: Array, got: Array) -> Aligned:
    """Return both arrays with zeros wherever either has NaN or infinity. Those are another check's business."""
    if expected.shape != got.shape or expected.dtype.kind != "f":
        return expected, got
    finite = np.isfinite(expected) & np.isfinite(got)
    if finite.all():
        return expected, got
    return np.where(finite, expected, 0), np.where(finite, got, 0)
