"""What the clock has said of the cases that ran. It tells a hang from a case that is merely big."""

import math
import operator
from collections.abc import Iterator

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from shapefuzz.core.settings import Settings
from shapefuzz.runtime.outcome import Outcome

# Shorter runs are mostly overhead, and say little about larger ones.
_TELLING_SECONDS = 0.02
# How far out of line a case must be with its neighbours to be a fault.
_OUT_OF_LINE = 10
# However little time is left, a case may take this long, or this many times as long as the quickest one.
_ALWAYS_ALLOWED_SECONDS, _BESIDE_THE_QUICKEST = 1, 1.5
# A case that is running when the time is up gets this long to finish.
_GRACE_SECONDS = 0.5
_SHORTEST_TIMEOUT = 0.25
# No kernel fills memory faster than this, so a run's time bounds its memory.
_BYTES_PER_SECOND = 4 * 2**30
_MOST_REFERENCES = 400


class Costs:
    """Remembers how long cases took, and estimates from that how long to wait for another.

    `space` gives the dims by which cases are compared, and `settings` has the user's limits.
    """

    def __init__(self, space: Space, settings: Settings) -> None:
        # Once a hang is known, the next ones are not waited out in full.
        self.hangs = False
        self._space = space
        self._settings = settings
        self._seconds: dict[tuple[int, ...], float] = {}
        self._slow: dict[tuple[int, ...], float] = {}

    @property
    def is_slow(self) -> bool:
        return bool(self._slow)

    def _sizes(self, recipe: Recipe) -> tuple[int, ...]:
        return tuple(max(1, recipe.sizes[name]) for name in self._space.dims)

    def note(self, recipe: Recipe, seconds: float) -> None:
        """Remember how long a case ran. An empty one says nothing about others."""
        if self._space.empty_dims(recipe):
            return
        for known in (self._seconds, self._slow) if seconds >= _TELLING_SECONDS else (self._seconds,):
            if len(known) < _MOST_REFERENCES:
                sizes = self._sizes(recipe)
                known[sizes] = min(seconds, known.get(sizes, seconds))

    def _estimates(self, recipe: Recipe, known: dict[tuple[int, ...], float], power: int) -> Iterator[float]:
        """Yield the seconds that each known case suggests, if time grows with this power of every dim."""
        wanted = self._sizes(recipe)
        for sizes, seconds in known.items():
            growth = math.prod(max(1, new / old) for new, old in zip(wanted, sizes, strict=True))
            yield seconds * growth**power

    def _estimate(self, recipe: Recipe, known: dict[tuple[int, ...], float], power: int) -> float | None:
        """Return the lowest of those estimates, or None before any case has run."""
        return min(self._estimates(recipe, known, power), default=None)

    def is_too_slow(self, recipe: Recipe, seconds_left: float) -> bool:
        """Whether it would take much of the time that is left. With no time limit none does, so a search repeats."""
        if not self._slow or math.isinf(seconds_left):
            return False
        share = min(self._settings.timeout / 2, seconds_left / 4)
        allowed = max(_ALWAYS_ALLOWED_SECONDS, _BESIDE_THE_QUICKEST * min(self._seconds.values()), share)
        return self.exceeds(recipe, allowed)

    def exceeds(self, recipe: Recipe, seconds: float) -> bool:
        """Whether every case so far suggests that it takes longer than this, if time grows in step with each dim."""
        return self.is_slow and all(estimate > seconds for estimate in self._estimates(recipe, self._seconds, 1))

    def soft_timeout(self, seconds_left: float) -> float:
        """When to abandon a case; 0 for never."""
        return max(seconds_left, 0) + _GRACE_SECONDS if seconds_left < self._settings.timeout else 0

    def timeout(self, recipe: Recipe) -> float:
        """Return the seconds after which a case counts as a hang."""
        slowest = self._estimate(recipe, self._seconds, 2) if self.hangs else None
        if slowest is None:
            return self._settings.timeout
        return min(self._settings.timeout, max(_SHORTEST_TIMEOUT, 2 * _OUT_OF_LINE * slowest))

    def explains(self, recipe: Recipe, outcome: Outcome) -> bool:
        """Whether a case's size is reason enough for its running out of time or memory."""
        slowest = self._estimate(recipe, self._seconds, 2)  # attention grows with the square of a length
        if slowest is None:
            return False
        if outcome.status == "out_of_memory" and self._settings.target.is_accelerated:
            # A device's memory is shared and unknown, so only a case no larger than one that ran is out of line.
            wanted = self._sizes(recipe)
            return not any(all(map(operator.le, wanted, sizes)) for sizes in self._seconds)
        if outcome.status == "hang":
            return slowest * _OUT_OF_LINE > outcome.seconds
        return slowest * _OUT_OF_LINE * _BYTES_PER_SECOND > self._settings.memory
