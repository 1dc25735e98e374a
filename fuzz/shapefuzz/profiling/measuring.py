"""Measures the time and the memory of an input, and predicts those of inputs that have not run."""

import math
from collections.abc import Callable

import numpy as np

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.budget import Budget
from shapefuzz.core.profiles import SPARE, Bound, Usage
from shapefuzz.profiling.footprint import Footprint
from shapefuzz.profiling.sessions import fresh_session
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.worker.served import Served
from shapefuzz.search.oracle import Oracle

# ONNX Runtime plans its buffers in the first run of a shape, and takes them in the second. So memory peaks only then.
RUNS_TO_PEAK = 2
# A quick input is run more often, up to these limits, so that its best time means something.
_MOST_RUNS = 8
_ENOUGH_SECONDS = 0.1
# Below this, a run's memory is mostly the runtime's overhead, which does not grow with the input.
_LEAST_SCALABLE_BYTES = 8 * 2**20


class Meter:
    """Measures each input at most once, and remembers the results."""

    def __init__(self, oracle: Oracle, callers: int, announce: Callable[[str], None]) -> None:
        self.oracle = oracle
        self.callers = callers
        self.announce = announce
        self.footprint = Footprint(oracle.variant, oracle.proof)
        self.measures_memory = not oracle.settings.target.is_accelerated
        # An input fits if it takes no more memory than this.
        self.room = oracle.settings.memory * (1 - SPARE)
        # The last outcome of each input that was run, and the usage of those that ran without an error.
        self.outcomes: dict[Recipe, Outcome] = {}
        self.measured: dict[Recipe, Usage] = {}
        # What the worker holds once the model is loaded.
        self.loaded_memory = 0

    def obstacle(self, recipe: Recipe, budget: Budget) -> Bound | None:
        """Return what keeps an input from running within the limits. None means that it did run within them."""
        if recipe not in self.outcomes:
            if not self._has_time_for(recipe, budget):
                return "time"
            self._measure(recipe)
        match self.outcomes[recipe].status:
            case "ok":
                return "memory" if self.measured[recipe].memory > self.room else None
            case "out_of_memory":
                return "memory"
            case "hang":
                return "time"
            case _:
                return "error"

    def fits(self, recipe: Recipe, budget: Budget) -> bool:
        """Return whether an input runs within the limits. It is measured now, unless it has been."""
        return self.obstacle(recipe, budget) is None

    def _has_time_for(self, recipe: Recipe, budget: Budget) -> bool:
        """Whether one run should end within --timeout, and all runs of a measurement within the budget."""
        if not self.measured:  # there is nothing to predict from, and a profile needs at least one run
            return True
        seconds = self.predict_seconds(recipe)
        return seconds < self.oracle.settings.timeout and RUNS_TO_PEAK * seconds < budget.left

    def _measure(self, recipe: Recipe) -> None:
        """Run an input a few times in a fresh session, and record its outcome, its best time and its peak memory."""
        self.announce("measuring " + ", ".join(f"{label} {size}" for label, size in recipe.sizes.items()))
        feed = self.oracle.space.feed(recipe)
        times: list[float] = []
        with fresh_session(self.oracle.variant, Served(self.callers)) as session, session.watching_memory() as watch:
            while _needs_another_run(times):
                outcome = session.run(feed)
                self.outcomes[recipe] = outcome
                if not outcome.ok:
                    return
                times.append(outcome.seconds)
        self.loaded_memory = watch.start
        memory = watch.peak - watch.start if self.measures_memory else self.estimated_memory(recipe)
        # Other work on the machine can only slow a run down, so the best time is the truest.
        self.measured[recipe] = Usage(min(times), memory)

    def estimated_memory(self, recipe: Recipe) -> int:
        """The memory that the graph alone suggests, with no run."""
        return self.callers * self.footprint.peak(recipe)

    def predict(self, recipe: Recipe) -> Usage:
        """Return what an input took, or else what it is likely to take. Some input must have been measured.

        The graph says how the cost grows from one input to another, and the nearest runs give the scale.
        """
        if recipe in self.measured:
            return self.measured[recipe]
        by_distance = sorted(self.measured, key=lambda other: _distance(recipe, other))
        return Usage(self.predict_seconds(recipe), round(self._predict_memory(recipe, by_distance)))

    def predict_seconds(self, recipe: Recipe) -> float:
        """Predict only the time, which is much quicker than predicting the memory."""
        nearest = min(self.measured, key=lambda other: _distance(recipe, other))
        work_ratio = self.oracle.workload(recipe).seconds / self.oracle.workload(nearest).seconds
        return self.measured[nearest].seconds * work_ratio

    def _predict_memory(self, recipe: Recipe, by_distance: list[Recipe]) -> float:
        """Scale the graph's estimate of an input's memory by the measured inputs, which are given nearest first."""
        estimate = self.estimated_memory(recipe)
        smaller = [other for other in by_distance if self.estimated_memory(other) <= estimate]
        larger = [other for other in by_distance if self.estimated_memory(other) > estimate]
        if smaller and larger:  # a line through two runs allows for the overhead that both have
            ends = (smaller[0], larger[0])
            estimates = [self.estimated_memory(end) for end in ends]
            measurements = [self.measured[end].memory for end in ends]
            return float(np.interp(estimate, estimates, measurements))

        nearest_estimate = self.estimated_memory(by_distance[0])
        nearest_memory = self.measured[by_distance[0]].memory
        if nearest_memory >= _LEAST_SCALABLE_BYTES and nearest_estimate > 0:
            return nearest_memory * estimate / nearest_estimate
        overhead = max(0, nearest_memory - nearest_estimate)
        return estimate + overhead


def _needs_another_run(times: list[float]) -> bool:
    """Whether to run an input again: until its memory has peaked, and then a few more times if it is quick."""
    if len(times) < RUNS_TO_PEAK:
        return True
    return len(times) < _MOST_RUNS and sum(times) < _ENOUGH_SECONDS


def _distance(first: Recipe, second: Recipe) -> float:
    """How unlike the sizes of two inputs are. Ratios count, so 1 is as far from 3 as 99 is from 199."""
    ratios = [(size + 1) / (second.sizes[label] + 1) for label, size in first.sizes.items()]
    return sum(abs(math.log(ratio)) for ratio in ratios)
