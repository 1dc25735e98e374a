"""Runs the instrumented copy, and turns its probe values into features: the things that a case can be first to do."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.ops import operator_of
from shapefuzz.guided.instrument import instrument
from shapefuzz.guided.probes import DISTANCES, SIDES, Branch, Kind, Probe, choose_probes, decisions
from shapefuzz.model.variant import Variant

# What is measured, where, and the class of the result. A model has only so many, which bounds its corpus.
Feature = tuple[str, str, int | str]
# One value for each probe, or none at all if the copy could not be run.
ProbeValues = Sequence[float]

# Distances are told apart by their power of two, between these.
_FINEST, _COARSEST = -4, 20
# Sizes up to this are each a class of their own.
_LARGEST_EXACT_SIZE = 4
# A model with many dims or inputs must not fill its corpus with features of the input alone.
_MOST_PAIRS = 15
_MOST_INPUTS = 16


def size_class(size: float) -> int:
    """0 to 4 stand for themselves, and larger sizes for their power of two, from class 5 on."""
    if size <= _LARGEST_EXACT_SIZE:
        return int(size)
    return 2 + int(size).bit_length()


def _distance_class(distance: float) -> int:
    """0 for no distance, and otherwise a rank of its power of two, with its sign."""
    if not distance:
        return 0
    _, power = math.frexp(distance)
    rank = min(max(power, _FINEST), _COARSEST) - _FINEST + 1
    return rank if distance > 0 else -rank


def _value_class(kind: Kind, value: float, is_batched: bool) -> int | None:
    """The class of a probe's value, or None if the probe did not run."""
    if kind == "trips":  # the value is the number of the last turn, and a loop without a turn has none
        return size_class(value + 1) if math.isfinite(value) else 0
    if not math.isfinite(value):
        return None
    if kind in DISTANCES:
        return _distance_class(value)
    if kind in SIDES:  # a branch counts anew with a batch, since only then can it mix samples
        return int(is_batched)
    if kind == "broadcast":
        return int(np.sign(value))
    return size_class(value)


class Feedback:
    """What a model's graph tells the fuzzer about each case."""

    def __init__(self, variant: Variant, space: Space) -> None:
        self._space = space
        self._graph = variant.graph
        self._copy: Variant | None = None
        self.probes: list[Probe] = []
        # Why there is no feedback from inside a graph that has something to measure.
        self.problem: str | None = None
        if chosen := choose_probes(variant):
            model, probes = instrument(variant.graph, chosen)
            copy = variant.edited(model)
            loaded = copy.runner.load(copy.program(optimise=False))
            if loaded.ok:
                self._copy, self.probes = copy, probes
            else:
                self.problem = loaded.said
        gaps = {probe.node: index for index, probe in enumerate(self.probes) if probe.kind == "gap"}
        # For each decision, the indices of the probes on its comparisons.
        self.guards: dict[str, list[int]] = {}
        for decision, comparisons in decisions(variant.graph).items():
            self.guards[decision] = [gaps[name] for name in comparisons if name in gaps]

    def read(self, recipe: Recipe) -> ProbeValues:
        """Run a recipe on the instrumented copy."""
        if self._copy is None:
            return ()
        outcome = self._copy.run(self._space.feed(recipe), data=True, optimise=False)
        if not outcome.ok:
            return ()
        (output,) = outcome.outputs.values()
        values: ProbeValues = output.data.tolist()
        return values

    def taken(self, values: ProbeValues) -> set[Branch]:
        """The branches that a case took."""
        pairs = zip(self.probes, values, strict=False)
        return {(probe.node, probe.kind) for probe, value in pairs if value == 1 and probe.kind in SIDES}

    def features(self, recipe: Recipe, values: ProbeValues) -> set[Feature]:
        """Return the features of a case: those of its sizes and patterns, and the class of each probe's value."""
        features = self._of_input(recipe)
        if not values:
            return features
        is_batched = recipe.sizes.get(self._space.batch or "", 1) > 1
        for (kind, node), value in zip(self.probes, values, strict=True):
            value_class = _value_class(kind, value, is_batched)
            if value_class is not None:
                features.add((kind, node, value_class))
        # A decision that rests on several comparisons has a feature for each combination of their outcomes.
        for decision, indices in self.guards.items():
            if len(indices) > 1:
                outcomes = "".join(self._outcome(index, values) for index in indices)
                features.add(("outcomes", decision, outcomes))
        return features

    def _outcome(self, index: int, values: ProbeValues) -> str:
        """Return "1" if the comparison that this probe watches held, and else "0". Its value is left minus right."""
        comparison = operator_of(self._graph.nodes[self.probes[index].node]).comparison
        assert comparison is not None
        return "1" if comparison(values[index], 0) else "0"

    def _of_input(self, recipe: Recipe) -> set[Feature]:
        """The features that need no probe: the class of each size, dims that are equal, and the kinds of values."""
        sizes = recipe.sizes
        features: set[Feature] = {("dim", name, size_class(size)) for name, size in sizes.items()}
        pairs = itertools.islice(itertools.combinations(self._space.dims, 2), _MOST_PAIRS)
        features.update(("equal", first, second) for first, second in pairs if sizes[first] == sizes[second] > 1)
        for name in itertools.islice(self._space.roles, _MOST_INPUTS):
            features.add(("values", name, split(recipe.patterns[name])[0]))
        return features
