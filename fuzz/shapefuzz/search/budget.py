"""The clock of a search. It only ever ends a phase, and never chooses a case."""

import math
import time

from shapefuzz.core.stopping import OutOfTime
from shapefuzz.model.variant import Lab


class Budget:
    def __init__(self, lab: Lab, seconds: float = math.inf, most_cases: float = math.inf) -> None:
        self.seconds = seconds
        self.most_cases = most_cases
        self.cases = 0
        self._lab = lab
        self._started = time.monotonic() - lab.waited

    @property
    def elapsed(self) -> float:
        """Time spent waiting out a timeout is not charged."""
        return time.monotonic() - self._lab.waited - self._started

    @property
    def left(self) -> float:
        return self.seconds - self.elapsed

    def spend(self) -> None:
        if self.cases >= self.most_cases or self.left <= 0:
            raise OutOfTime
        self.cases += 1
