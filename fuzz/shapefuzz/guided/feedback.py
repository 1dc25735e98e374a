"""Runs the instrumented copy, and turns its readings into features: the things that a case can be first to do."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from shapefuzz.guided.instrument import instrument
from shapefuzz.guided.probes import DISTANCES, SIDES, Branch, Probe, choose_probes, decisions
from shapefuzz.model.variant import Variant

# What is measured, where, and the class of the result. A model has only so many, which bounds its corpus.
Feature = tuple[str, str, int | str]
Readings = Sequence[float]

_HOLDS: dict[str, Callable[[float, float], bool]] = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
# Distances are told apart by their power of two, between these.
_FINEST, _COARSEST = -4, 20
_MOST_PAIRS = 15
_MOST_INPUTS = 16


def size_class(size: float) -> int:
    """0 to 4 stand for themselves, and larger sizes for their power of two."""
    return int(size) if size <= 4 else 2 + int(size).bit_length()


def _distance_class(distance: float) -> int:
    if not distance:
        return 0
    power = min(max(math.frexp(distance)[1], _FINEST), _COARSEST) - _FINEST + 1
    return power if distance > 0 else -power


class Feedback:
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
            if (loaded := copy.runner.load(copy.program(optimise=False))).ok:
                self._copy, self.probes = copy, probes
            else:
                self.problem = loaded.said
        places = {probe.node: place for place, probe in enumerate(self.probes) if probe.kind == "gap"}
        # For each decision, the places of the gaps of its comparisons.
        self.guards = {
            decision: [places[name] for name in names if name in places]
            for decision, names in decisions(variant.graph).items()
        }

    def read(self, recipe: Recipe) -> Readings:
        """A reading for each probe, or none at all when the copy fails."""
        if self._copy is None:
            return ()
        outcome = self._copy.run(self._space.feed(recipe), data=True, optimise=False)
        return next(iter(outcome.outputs.values())).data.tolist() if outcome.ok else ()

    def taken(self, readings: Readings) -> set[Branch]:
        pairs = zip(self.probes, readings, strict=False)
        return {(probe.node, probe.kind) for probe, reading in pairs if reading == 1 and probe.kind in SIDES}

    def features(self, recipe: Recipe, readings: Readings) -> set[Feature]:
        features = self._of_input(recipe)
        # A branch counts anew with a batch, since only then can it mix samples.
        batched = int(recipe.sizes.get(self._space.batch or "", 1) > 1)
        for (kind, node), reading in zip(self.probes, readings, strict=False):
            if not math.isfinite(reading):
                if kind == "trips":
                    features.add((kind, node, 0))
            elif kind in DISTANCES:
                features.add((kind, node, _distance_class(reading)))
            elif kind in SIDES:
                features.add((kind, node, batched))
            elif kind == "broadcast":
                features.add((kind, node, (reading > 0) - (reading < 0)))
            else:
                features.add((kind, node, size_class(reading + (kind == "trips"))))
        for decision, places in self.guards.items() if readings else ():
            if len(places) > 1:
                features.add(("outcomes", decision, "".join(self._outcome(place, readings) for place in places)))
        return features

    def _outcome(self, place: int, readings: Readings) -> str:
        holds = _HOLDS[self._graph.nodes[self.probes[place].node].op_type]
        return "01"[holds(readings[place], 0)]

    def _of_input(self, recipe: Recipe) -> set[Feature]:
        sizes = recipe.sizes
        features: set[Feature] = {("dim", name, size_class(size)) for name, size in sizes.items()}
        pairs = itertools.islice(itertools.combinations(self._space.dims, 2), _MOST_PAIRS)
        features.update(("equal", first, second) for first, second in pairs if sizes[first] == sizes[second] > 1)
        for name in itertools.islice(self._space.roles, _MOST_INPUTS):
            features.add(("values", name, split(recipe.patterns[name])[0]))
        return features
