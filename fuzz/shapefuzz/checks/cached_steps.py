"""In a pipeline, does each cached step give what the first decoder gives on the whole prefix?

The joined graph makes all the calls (pipelines/generating.py), so one run holds both sides. A difference is a
step_mismatch, like that of a single file which is fed in pieces.
"""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from shapefuzz.checks.check import Check, Ports, Seen
from shapefuzz.compare.controls import NoiseBaseline, rounding_explains
from shapefuzz.compare.relations import RunModel
from shapefuzz.compare.run import Criteria, Run, has_values
from shapefuzz.compare.tolerance import Sides, Tolerance, difference, largest_gap
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.model.tracing import arrays_of, values_of
from shapefuzz.model.variant import Variant
from shapefuzz.pipelines.layout import Generation, joined_name, output_name, split_name
from shapefuzz.pipelines.working import JoinedModel, generations_of, is_callers
from shapefuzz.runtime.worker.thinning import Thinning


@dataclass(frozen=True, kw_only=True)
class StepDiffers(Symptom):
    """The symptom that a cached step's `output` is `gap` away from what the first decoder gives for that token."""

    kind: str = "step_mismatch"
    output: str
    # The first decoder's value that the output must equal, and how many tokens follow the step's own.
    expected: str
    behind: int
    generation: Generation
    is_padded: bool
    tolerance: Tolerance
    gap: float
    # For the report: the decoder's own name for the output, the two files, and the step's token, counted from 1.
    port: str
    file: str
    first_file: str
    token: int

    @property
    def signature(self) -> Hashable:
        return self.file, self.is_padded


# repro.py quotes the next three functions.


def with_masks(feed: Feed, generation: Generation, is_padded: bool) -> Feed:
    """Return the feed with a mask of ones for the tokens, or, if `is_padded`, with padding as a caller would batch it.

    The first row's source then ends a third early, and its own tokens start a third late where the files allow that.
    """
    made = dict(feed)
    if generation.mask in feed:
        mask = np.ones_like(feed[generation.mask])
        if is_padded and generation.may_pad_in_front:
            mask[:1, : (mask.shape[1] - 1) // 3] = 0
        made[generation.mask] = mask
    for name in generation.source_masks:
        if is_padded and name in feed:
            mask = np.ones_like(feed[name])
            mask[:1, mask.shape[1] - mask.shape[1] // 3 :] = 0
            made[name] = mask
    return made


def at_step(whole: Array, shape: tuple[int, ...], behind: int) -> Array | None:
    """Return the part of a value for all tokens that a step's value of this shape should equal, if there is one.

    That is the step's own token, or the tokens up to it. `behind` tokens follow the step's: with 1, a shape of [2, 1,
    8] takes position 3 of [2, 5, 8].
    """
    if whole.ndim != len(shape):
        return None
    parts = []
    for size, wanted in zip(whole.shape, shape, strict=True):
        end = size - behind
        if wanted == size:
            parts.append(slice(None))
        elif wanted in (1, end) and end > 0:
            parts.append(slice(end - wanted, end))
        else:
            return None
    return np.asarray(whole[tuple(parts)])


def shows_again(feed: Feed, symptom: Any, run: RunModel) -> str | None:
    """Run a saved case, and return a sentence on how its step differs from the first decoder, or None if it agrees."""
    if feed[symptom.generation.tokens].shape[1] <= len(symptom.generation.steps):
        return None
    results = run(with_masks(feed, symptom.generation, symptom.is_padded))
    whole, got = results[symptom.expected], results[symptom.output]
    expected = at_step(whole, got.shape, symptom.behind)
    if expected is None:
        return f"{symptom.port} of {symptom.file} is {list(got.shape)}, and the first decoder's is {list(whole.shape)}"
    gap, allowed = difference(expected, got, *symptom.tolerance)
    if gap > allowed:
        return f"{symptom.port} of {symptom.file} is off by {gap:.3g}, where rounding explains {allowed:.3g}"
    return None


class _Pair(NamedTuple):
    """An output of a cached step, and its namesake in the call on all tokens."""

    output: str
    expected: str
    # How many tokens follow the step's own.
    behind: int
    # It is an output of the decoder itself. Otherwise a reduction has ended the graph at an inner value.
    is_result: bool


def _pairs(variant: Variant, generation: Generation) -> Iterator[_Pair]:
    """Yield each output of a cached step that the call on all tokens has too, the earliest step first."""
    outputs = [port.name for port in variant.outputs]
    for number, label in enumerate(generation.steps, 1):
        behind = len(generation.steps) - number
        for name in outputs:
            call, own = split_name(name)
            expected = joined_name(generation.whole, own)
            if call == label and expected in outputs:
                yield _Pair(name, expected, behind, own in generation.results)


def _expected_part(pair: _Pair, whole: Array, got: Array) -> Array | None:
    """Return what a step's output `got` should equal in the first decoder's `whole`, or None if nothing matches it."""
    if pair.is_result and pair.behind and whole.shape == got.shape:  # the first decoder returns its last position alone
        return None
    if pair.is_result and whole.ndim == got.ndim and whole.shape[-1:] != got.shape[-1:]:  # another vocabulary
        return at_step(whole, (*got.shape[:-1], whole.shape[-1]), pair.behind)
    return at_step(whole, got.shape, pair.behind)


def detect(run: Run) -> Seen:
    """Compare the steps of each loop with its first decoder: without padding, and if that shows nothing, with it."""
    runs = _Runs(run)
    generations = [generation for generation in generations_of(run.variant) if any(_pairs(run.variant, generation))]
    if not generations:
        yield NotChecked(SkipReason.PIECES_REFUSED)
    for generation in generations:
        if run.feed[generation.tokens].shape[1] <= len(generation.steps):
            yield NotChecked(SkipReason.SINGLE_STEP)
        elif seen := list(_compare(runs, generation, is_padded=False)):
            yield from seen
        else:
            yield from _compare(runs, generation, is_padded=True)


class _Runs:
    """Runs the feeds of one case, and none of them twice. Two loops of one pipeline need the same."""

    def __init__(self, run: Run) -> None:
        self.feed = run.feed
        self.tolerance = run.tolerance(Sides.OTHER_SHAPES)
        compared = {
            joined for generation in generations_of(run.variant) for joined in _compared(run.variant, generation)
        }
        # Of the other outputs, which may be very large, only a sliver is fetched.
        unneeded = {port.name: (1, 1) for port in run.variant.outputs if port.name not in compared}
        self.variant = run.variant.thinned(Thinning(unneeded))
        self._made = [(run.feed, run.outcome)] if has_values(run.outcome) else []

    def results(self, feed: Feed) -> dict[str, Array] | None:
        """Return the outputs for a feed, or None if the run fails."""
        outcome = next((outcome for other, outcome in self._made if _is_same(feed, other)), None)
        if outcome is None:
            outcome = self.variant.run(feed, data=True)
            self._made.append((feed, outcome))
        return arrays_of(outcome.outputs) if outcome.ok else None


def _compared(variant: Variant, generation: Generation) -> set[str]:
    return {name for pair in _pairs(variant, generation) for name in (pair.output, pair.expected)}


def _is_same(feed: Feed, other: Feed) -> bool:
    return all(value is other[name] or np.array_equal(value, other[name]) for name, value in feed.items())


def _compare(runs: _Runs, generation: Generation, is_padded: bool) -> Iterator[StepDiffers | NotChecked]:
    """Yield the earliest step that differs, or why none can be judged."""
    variant, tolerance = runs.variant, runs.tolerance
    feed = with_masks(runs.feed, generation, is_padded)
    results = runs.results(feed)
    unjudged = NotChecked(SkipReason.PIECES_REFUSED)
    is_judged = False
    for pair in _pairs(variant, generation):
        if results is None:
            break
        if pair.output in variant.random_values:
            unjudged = NotChecked(SkipReason.ALL_RANDOM)
            continue
        if pair.output not in results or pair.expected not in results:
            unjudged = NotChecked(SkipReason.TOO_LARGE)
            continue
        got = results[pair.output]
        expected = _expected_part(pair, results[pair.expected], got)
        if expected is None:
            continue
        is_judged = True
        if not tolerance.differ(expected, got):
            continue
        if NoiseBaseline(variant, feed).explains(pair.output, got, tolerance.error(expected, got), tolerance):
            yield NotChecked(SkipReason.ILL_CONDITIONED)
        else:
            yield _symptom(runs, generation, pair, is_padded, largest_gap(expected, got))
        return
    if not is_judged:
        yield unjudged


def _symptom(runs: _Runs, generation: Generation, pair: _Pair, is_padded: bool, gap: float) -> StepDiffers:
    """Return the symptom for a pair that differs by `gap`, with the files' own names for the report."""
    working = runs.variant.working
    assert isinstance(working, JoinedModel)
    label, own = split_name(pair.output)
    return StepDiffers(
        output=pair.output,
        expected=pair.expected,
        behind=pair.behind,
        generation=generation,
        is_padded=is_padded,
        tolerance=runs.tolerance,
        gap=gap,
        port=generation.results.get(own, own),
        file=working.layout.calls[label],
        first_file=working.layout.calls[generation.whole],
        token=runs.feed[generation.tokens].shape[1] - pair.behind,
    )


class _Comparison:
    """Holds the floats that the cached steps compute against those of the call on all tokens.

    The two files were exported apart, so a value's counterpart may have another name, or not exist. A value is
    therefore right if any value of the first decoder agrees with it.
    """

    def __init__(self, values: Mapping[str, Array], symptom: StepDiffers) -> None:
        self._generation, self._tolerance = symptom.generation, symptom.tolerance
        self.floats = {name: array for name, array in values.items() if array.dtype.kind == "f" and array.size}
        self._whole = [array for name, array in self.floats.items() if split_name(name).label == self._generation.whole]
        self._parts: dict[tuple[tuple[int, ...], int], tuple[list[Array], Array]] = {}

    def is_of_a_step(self, name: str) -> bool:
        return split_name(name).label in self._generation.steps

    def _behind(self, name: str) -> int:
        return self._generation.steps[::-1].index(split_name(name).label)

    def _shaped_like(self, name: str) -> tuple[list[Array], Array]:
        """The parts of the first decoder's values that are shaped like a step's value, and the last number of each.

        The parts are what the step's value may equal. Comparing their last numbers rules out most of them quickly.
        """
        key = self.floats[name].shape, self._behind(name)
        if key not in self._parts:
            parts = [part for whole in self._whole if (part := at_step(whole, *key)) is not None]
            self._parts[key] = parts, np.array([part.flat[-1] for part in parts], np.float64)
        return self._parts[key]

    def agreeing(self, name: str) -> Array | None:
        """Return a part of one of the first decoder's values that agrees with this one."""
        got = self.floats[name]
        parts, last_numbers = self._shaped_like(name)
        # One number rules out nearly all of them, and is much quicker to compare.
        allowed = 2 * (self._tolerance.absolute + self._tolerance.relative * float(np.abs(got).max()))
        with np.errstate(invalid="ignore"):
            is_far = np.abs(last_numbers - got.flat[-1]) > allowed
        near = (parts[place] for place in np.flatnonzero(~is_far))
        return next((part for part in near if not self._tolerance.differ(part, got)), None)

    def has_counterpart(self, name: str) -> bool:
        """Whether any value of the first decoder has a shape that this one can be compared with."""
        return bool(self._shaped_like(name)[0])

    def has_namesake(self, name: str) -> bool:
        """Whether the first decoder has a value of this very name that this one can be compared with."""
        namesake = self.floats.get(joined_name(self._generation.whole, split_name(name).own))
        return namesake is not None and at_step(namesake, self.floats[name].shape, self._behind(name)) is not None


def locate(run: Run, symptom: StepDiffers) -> list[Symptom]:
    """Return the symptom with the node to blame, or nothing if rounding explains that node's difference.

    It is the first node of the steps whose wrong result leads to the output through wrong values alone. One with a
    namesake in the first decoder is preferred. If none is found, the symptom comes back as it is.
    """
    variant, generation = run.variant, symptom.generation
    upstream = variant.graph.ancestors([symptom.output, symptom.expected]) & variant.fed_values
    calls = (generation.whole, *generation.steps)
    made = [name for node in variant.model.graph.node for name in node.output if name in upstream]
    traced = [name for name in made if split_name(name).label in calls]
    feed = with_masks(run.feed, generation, symptom.is_padded)
    # A thinning that keeps everything still gives the trace more room than a plain run has.
    trace = values_of(variant.thinned(Thinning({})), traced, feed)
    comparison = _Comparison(arrays_of(trace or {}), symptom)

    right, wrong = _walk_back(variant, symptom.output, comparison)
    of_files = [name for name in traced if name in wrong and not is_callers(variant, variant.graph.producer[name].name)]
    named = [name for name in of_files if comparison.has_namesake(name)]
    blamed = named or [name for name in of_files if comparison.has_counterpart(name)]
    if not blamed:
        return [symptom]
    node = variant.graph.producer[blamed[0]]
    if rounding_explains(variant, node, right, comparison.floats, symptom.tolerance):
        return []
    return [dataclasses.replace(symptom, node=node.name)]


def _walk_back(variant: Variant, output: str, comparison: _Comparison) -> tuple[dict[str, Array], set[str]]:
    """Walk up from a step's output through the floats that agree with no value of the first decoder.

    Returns the right floats at which the walk ends, each with its counterpart, and the wrong ones on the way.
    """
    right: dict[str, Array] = {}
    wrong: set[str] = set()
    seen: set[str] = set()
    pending = [output]
    while pending:
        name = pending.pop()
        if name in seen or not comparison.is_of_a_step(name):
            continue
        seen.add(name)
        # Whole numbers, such as quantised activations, are not judged, and the walk goes on through them.
        if name in comparison.floats:
            if (counterpart := comparison.agreeing(name)) is not None:
                right[name] = counterpart
                continue
            wrong.add(name)
        pending += variant.graph.operands(name, by_value=True)
    return right, wrong


def _ports(symptom: StepDiffers) -> Ports:
    """Return the inputs and outputs that a reduction must keep for the symptom to show.

    A graph that ends at the blamed node must also end at that node's namesake in the call on all tokens.
    """
    carried = {symptom.output: symptom.expected}
    if symptom.node:
        namesake = joined_name(symptom.generation.whole, split_name(symptom.node).own)
        carried[output_name(symptom.node)] = output_name(namesake)
    return Ports(inputs=(symptom.generation.tokens,), carried=carried)


def before(of_one_file: Check) -> Check:
    """The check of steps: this one for a pipeline with a generation loop, and the given one for any other model."""

    def rules_out(variant: Variant, criteria: Criteria) -> NotChecked | None:
        return None if generations_of(variant) else of_one_file.rules_out(variant, criteria)

    def detect_either(run: Run) -> Seen:
        return detect(run) if generations_of(run.variant) else of_one_file.detect(run)

    def locate_either(run: Run, symptom: Symptom) -> list[Symptom]:
        return locate(run, symptom) if isinstance(symptom, StepDiffers) else of_one_file.locate(run, symptom)

    def ports(symptom: Symptom) -> Ports:
        if isinstance(symptom, StepDiffers):
            return _ports(symptom)
        return of_one_file.ports(symptom) if of_one_file.ports else Ports()

    return dataclasses.replace(
        of_one_file, rules_out=rules_out, detect=detect_either, locate=locate_either, ports=ports, reproduce=shows_again
    )
