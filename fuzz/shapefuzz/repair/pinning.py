"""Finds the dims that a graph pins to one size, and the sizes at which it was traced."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.shapes.conditions import TRUE, Condition
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.repair.traced import TracedSizes, prime_for

# The whole graph's formula is tried at every size of a dim up to this one, or further for a dim that is large already.
_LARGEST_TRIED = 4096
# One node's guard is tried at every size of a dim up to this many times the traced size.
_GUARD_REACH = 8
# Two dims are tried together on a grid with this side.
_GRID_SIDE = 1025
# Each point that the model may have been traced at costs one plan.
_MOST_POINTS = 5


@dataclass
class Pins:
    """What the original's formula says about each of its dims."""

    space: Space
    analysis: Analysis
    # An input on which the original runs.
    base: Recipe
    # The size that each dim had before --relax made it dynamic.
    relaxed: Mapping[str, int]

    @cached_property
    def pinned(self) -> dict[str, int]:
        """The traced size of each dim that the graph holds to it, or that the user relaxed."""
        pinned = {}
        for dim, passing in self._passing.items():
            if len(passing) and _is_pinned(passing, self._largest_tried(dim)):
                pinned[dim] = int(passing[-1])
        for dim, size in self.relaxed.items():
            if dim in self.space.dims:
                pinned[dim] = size
        return pinned

    def passes(self, dim: str, size: int) -> bool:
        return size in self._passing[dim]

    def working_size(self, dim: str) -> int:
        """Return the traced size of a pinned dim, and a distinctive size for any other.

        The repair recognises a baked size by its value. So a dim that is free already should equal neither another
        dim nor a small constant of the graph.
        """
        if dim in self.pinned:
            return self.pinned[dim]
        least = max(prime_for(list(self._passing).index(dim)), self.base.sizes[dim])
        passing = self._passing[dim]
        large_enough = passing[passing >= least]
        return int(large_enough[0]) if len(large_enough) else self.base.sizes[dim]

    def possible_points(self, traced: TracedSizes, first: str, second: str) -> list[dict[str, int]]:
        """Return the points at which two dims may have been traced, if the graph pins only their product.

        These are the points that pass, and at which neither dim can grow by one. The smallest batch comes first, and
        then the point that is closest to a square.
        """
        if not self._formula.variables <= traced.point.keys():
            return []
        tried = np.arange(1, _GRID_SIDE + 1)
        grid = self._formula.evaluate({**traced.point, first: tried[:, None], second: tried})
        passes = np.broadcast_to(grid, (_GRID_SIDE, _GRID_SIDE))
        passes_here, first_can_grow, second_can_grow = passes[:-1, :-1], passes[1:, :-1], passes[:-1, 1:]
        is_corner = passes_here & ~first_can_grow & ~second_can_grow
        corners = [{first: row + 1, second: column + 1} for row, column in np.argwhere(is_corner).tolist()]

        def unlikeliness(corner: dict[str, int]) -> tuple[int, float]:
            aspect_ratio = max(corner.values()) / min(corner.values())
            return corner.get(traced.batch or "", 0), aspect_ratio

        corners.sort(key=unlikeliness)
        return [{**traced.point, **corner} for corner in corners[:_MOST_POINTS]]

    @cached_property
    def _formula(self) -> Condition:
        return self.space.free_condition(self.analysis.formula)

    @cached_property
    def _passing(self) -> dict[str, Array]:
        """For each dim, the sizes that the graph takes while the other dims stay at sizes that work.

        They show which dims are pinned, and at which sizes the others can be held during the repair.
        """
        formula = self._formula
        point = {**self.base.sizes, **self.relaxed}
        # An optimiser can hide a guard, so an input that runs need not fit the formula.
        solution = solve(formula, point, dict.fromkeys(self.analysis.flags, 0))
        if solution is None:
            formula = TRUE
        else:
            point |= solution
        return {dim: _passing_sizes(formula, dim, point, self._largest_tried(dim)) for dim in self.space.dims}

    def _largest_tried(self, dim: str) -> int:
        return max(_LARGEST_TRIED, 4 * self.base.sizes[dim])


def dim_pinned_by(guard: Condition, traced: TracedSizes, allows_limit: bool) -> str | None:
    """Return a freed dim that one node's guard would still hold to its traced size.

    The batch must pass at every size. A side may have a limit, as a table of positions has, if `allows_limit`.
    Otherwise it must be able to double.
    """
    if not guard.variables <= traced.point.keys():
        return None
    for dim in sorted(traced.freed & guard.variables):
        largest = _GUARD_REACH * traced.point[dim]
        passing = _passing_sizes(guard, dim, traced.point, largest)
        if dim == traced.batch:
            is_held = len(passing) < largest
        elif allows_limit:
            is_held = _is_pinned(passing, largest)
        else:
            is_held = passing.max(initial=0) < 2 * traced.point[dim]
        if is_held:
            return dim
    return None


def _passing_sizes(condition: Condition, dim: str, point: Mapping[str, int], largest: int) -> Array:
    """Return the sizes from 1 to `largest` of one dim at which a condition holds, with the other dims as in `point`."""
    tried = np.arange(1, largest + 1)
    passes = np.broadcast_to(condition.evaluate({**point, dim: tried}), tried.shape)
    passing: Array = tried[passes]
    return passing


def _is_pinned(passing: Array, largest_tried: int) -> bool:
    """Whether the passing sizes end in one short run, with nothing passing far beyond it.

    A pinned dim can take more than one size: a stride lets a few neighbours pass (221..224), and broadcasting lets 1
    pass. A long run, such as 1..512, is a limit of the model and no baked size.
    """
    starts_a_run = np.diff(passing, prepend=-1) > 1
    run_start = int(passing[starts_a_run].max(initial=0))
    run_end = int(passing.max(initial=0))
    is_short = run_end < 2 * max(run_start, 2)
    return is_short and 2 * run_end <= largest_tried
