"""Runs sizes as a server would, and predicts the others from the nearest that ran."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.budget import Budget
from shapefuzz.core.profiles import SPARE, Bound
from shapefuzz.profiling.footprint import Footprint
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.runner import Program
from shapefuzz.runtime.worker.served import Served
from shapefuzz.search.oracle import Oracle

# The runtime plans its buffers in the first run of a shape, and takes them in the second.
_LEAST_RUNS = 2
# A quick case runs again, so that its best time means something.
_MOST_RUNS, _ENOUGH_SECONDS = 8, 0.1
# A run of less than this is mostly the runtime's own overhead, and no guide to a larger one.
_TELLING_BYTES = 8 * 2**20


class Spent(NamedTuple):
    seconds: float
    memory: int


class Meter:
    def __init__(self, oracle: Oracle, budget: Budget, announce: Callable[[str], None]) -> None:
        self.space, self.proof, self.settings = oracle.space, oracle.proof, oracle.settings
        self.footprint = Footprint(oracle.variant, oracle.proof)
        self.measures_memory = not oracle.settings.target.is_accelerated
        self.spent: dict[Recipe, Spent] = {}
        self.outcomes: dict[Recipe, Outcome] = {}
        self.loaded_memory = 0
        self.room = oracle.settings.memory * (1 - SPARE)
        self._variant, self._workload, self._budget, self._announce = oracle.variant, oracle.workload, budget, announce
        plain = oracle.variant.program()
        self._program = Program(plain.model, plain.folder, weight_bytes=plain.weight_bytes, served=Served())

    def obstacle(self, recipe: Recipe) -> Bound | None:
        """What keeps a recipe from running within the limits. The answer None always comes from a run."""
        if recipe not in self.outcomes:
            if self.spent and not self.has_time_for(recipe):
                return "time"
            self._measure(recipe)
        if (status := self.outcomes[recipe].status) != "ok":
            return "memory" if status == "out_of_memory" else "time" if status == "hang" else "error"
        return "memory" if self.spent[recipe].memory > self.room else None

    def has_time_for(self, recipe: Recipe) -> bool:
        return self.predict(recipe).seconds < min(self.settings.timeout, self._budget.left / _LEAST_RUNS)

    def _measure(self, recipe: Recipe) -> None:
        """In a fresh worker, since a runtime keeps the memory that it has once had."""
        self._announce("measuring " + ", ".join(f"{label} {size}" for label, size in recipe.sizes.items()))
        runner, feed, times = self._variant.runner, self.space.feed(recipe), list[float]()
        runner.restart()
        runner.load(self._program)
        with runner.watching_memory() as watch:
            while len(times) < _LEAST_RUNS or (len(times) < _MOST_RUNS and sum(times) < _ENOUGH_SECONDS):
                self.outcomes[recipe] = outcome = runner.run(self._program, feed)
                if not outcome.ok:
                    return
                times.append(outcome.seconds)
        self.loaded_memory = watch.start
        memory = watch.peak - watch.start if self.measures_memory else self.footprint.peak(recipe)
        self.spent[recipe] = Spent(min(times), memory)

    def predict(self, recipe: Recipe) -> Spent:
        """The graph says how the cost grows, and the nearest run by how much this runtime differs from the graph."""
        if recipe in self.spent:
            return self.spent[recipe]

        def distance(other: Recipe) -> float:
            return sum(abs(math.log((size + 1) / (other.sizes[label] + 1))) for label, size in recipe.sizes.items())

        nearest = sorted(self.spent, key=distance)
        work, known = (self._workload(each).seconds for each in (recipe, nearest[0]))
        seconds = self.spent[nearest[0]].seconds * work / max(known, 1e-9)
        return Spent(seconds, round(self._memory(recipe, nearest)))

    def _memory(self, recipe: Recipe, nearest: list[Recipe]) -> float:
        """Between two runs the line through both, which leaves out what the runtime takes at any size."""
        peak, held = self.footprint.peak, self.footprint.peak(recipe)
        below = next((other for other in nearest if peak(other) <= held), None)
        above = next((other for other in nearest if peak(other) > held), None)
        if below and above:
            ends = below, above
            return float(np.interp(held, list(map(peak, ends)), [self.spent[end].memory for end in ends]))
        near, taken = nearest[0], self.spent[nearest[0]].memory
        return (
            taken * held / peak(near)
            if taken >= _TELLING_BYTES and peak(near)
            else max(held, taken + held - peak(near))
        )
