"""Looks for a size that takes much longer than its neighbour.

Some kernels have a fast path for powers of two, as the Fourier transform has. So powers of two are compared with the
sizes next to them. Timings are noisy, and a cliff counts only if it shows in every round of two separate sessions.
"""

from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.budget import Budget
from shapefuzz.core.profiles import Cliff
from shapefuzz.profiling.corners import Corners
from shapefuzz.profiling.measuring import Meter
from shapefuzz.profiling.node_times import slow_nodes
from shapefuzz.profiling.sessions import Session, fresh_session
from shapefuzz.profiling.sweeping import DimSweep
from shapefuzz.runtime.worker.served import Served

# Two sizes are neighbours if the larger is at most this many times the smaller, as 9 and 8 or 288 and 256 are.
_MOST_SIZE_RATIO = 1.125
# A cliff is at least this steep beyond what the larger size explains, and costs at least this much time.
_LEAST_TIME_RATIO = 2
_LEAST_EXTRA_SECONDS = 0.0002
# So many pairs of a dim are compared, each a quarter of the size of the last. Slow ones are left out if there are
# others, since a pair is run many times.
_MOST_PAIRS = 3
_QUICK_SECONDS = 0.1
# In each round both sizes run once. The first rounds warm the session up, and a pair that looks even then is dropped.
_LEAST_ROUNDS = 3
_ROUNDS = 8


class _Pair(NamedTuple):
    smaller: Recipe
    larger: Recipe


class _Step(NamedTuple):
    """A pair whose best times lie far apart."""

    fast: Recipe
    slow: Recipe
    fast_seconds: float
    slow_seconds: float


def find_cliff(meter: Meter, corners: Corners, label: str, budget: Budget) -> Cliff | None:
    """Find a cliff in one dim, up to its max size. The other dims have their usual sizes."""
    pairs = _pairs_to_compare(meter, corners, label)
    if not pairs:
        return None
    meter.announce(f"comparing neighbouring sizes of {label}")
    variant = meter.oracle.variant
    with fresh_session(variant, Served()) as session:
        suspects = [(pair, _step_between(meter, session, pair, label, budget)) for pair in pairs]
    for pair, first in suspects:
        if first is None:
            continue
        with fresh_session(variant, Served()) as session:
            second = _step_between(meter, session, pair, label, budget)
        if second and second.slow == first.slow:
            return Cliff(
                fast_size=first.fast.sizes[label],
                slow_size=first.slow.sizes[label],
                fast_seconds=min(first.fast_seconds, second.fast_seconds),
                slow_seconds=min(first.slow_seconds, second.slow_seconds),
                nodes=slow_nodes(meter.oracle, first.fast, first.slow),
            )
    return None


def _pairs_to_compare(meter: Meter, corners: Corners, label: str) -> list[_Pair]:
    """Return the pairs of sizes to time in search of a cliff: some powers of two, each with its neighbour.

    The largest come first.
    """
    sweep = DimSweep(meter, corners.usual, label)
    pairs = []
    for exponent in reversed(range(corners.greatest.sizes[label].bit_length())):
        pair = _with_neighbour(sweep, 2**exponent)
        if pair:
            pairs.append(pair)
    quick = [pair for pair in pairs if _seconds_alone(meter, pair.larger) <= _QUICK_SECONDS]
    if not quick:
        return pairs[-1:]  # only the smallest
    every_other = quick[::2]
    return every_other[:_MOST_PAIRS]


def _with_neighbour(sweep: DimSweep, size: int) -> _Pair | None:
    """Pair a size with the next larger one, or with the next smaller one if the model or the range ends there."""
    recipe = sweep.at_least(size)
    if recipe is None or sweep.size(recipe) != size:
        return None
    for smaller, larger in ((recipe, sweep.at_least(size + 1)), (sweep.at_most(size - 1), recipe)):
        if smaller and larger and sweep.size(larger) <= _MOST_SIZE_RATIO * sweep.size(smaller):
            return _Pair(smaller, larger)
    return None


def _seconds_alone(meter: Meter, recipe: Recipe) -> float:
    """About how long an input takes with a single caller."""
    return meter.predict_seconds(recipe) / meter.callers


def _step_between(meter: Meter, session: Session, pair: _Pair, label: str, budget: Budget) -> _Step | None:
    """Run both sizes in turn, so that a busy machine slows both, and return their step if it lasts all rounds."""
    times: dict[Recipe, list[float]] = {recipe: [] for recipe in pair}
    step = None
    for round_number in range(1, _ROUNDS + 1):
        for recipe in pair:
            if _seconds_alone(meter, recipe) > budget.left:
                return None
            # Each round has other values, so that a time which follows the values is not blamed on the size.
            outcome = session.run(meter.oracle.space.feed(recipe.reseeded(round_number)))
            if not outcome.ok:
                return None
            times[recipe].append(outcome.seconds)
        fast, slow = sorted(pair, key=lambda recipe: min(times[recipe]))
        step = _Step(fast, slow, min(times[fast]), min(times[slow]))
        if round_number >= _LEAST_ROUNDS and not _is_steep(step, label):
            return None
    return step


def _is_steep(step: _Step, label: str) -> bool:
    """Whether one size is slower than its neighbour by far more than the dim's growth explains."""
    # Healthy work can grow with the square of a size, as attention does.
    explained_ratio = max(1, step.slow.sizes[label] / step.fast.sizes[label]) ** 2
    is_many_times = step.slow_seconds >= _LEAST_TIME_RATIO * explained_ratio * step.fast_seconds
    return is_many_times and step.slow_seconds - step.fast_seconds >= _LEAST_EXTRA_SECONDS
