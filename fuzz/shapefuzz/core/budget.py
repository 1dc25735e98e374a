"""How long some work may take. The clock only ever ends work, and never chooses a case."""

import dataclasses
import math
import time
from dataclasses import dataclass

from shapefuzz.core.stopping import OutOfTime


@dataclass(frozen=True)
class Budget:
    """A deadline and a number of cases. By default it is endless."""

    # By time.monotonic().
    deadline: float = math.inf
    most_cases: float = math.inf

    @classmethod
    def of(cls, seconds: float, most_cases: float = math.inf) -> "Budget":
        """A budget that ends so many seconds from now."""
        return cls(time.monotonic() + seconds, most_cases)

    @property
    def left(self) -> float:
        """The seconds until the deadline, which are negative after it."""
        return self.deadline - time.monotonic()

    def within(self, seconds: float) -> "Budget":
        """The part of it that ends so many seconds from now, at the latest."""
        return dataclasses.replace(self, deadline=min(self.deadline, time.monotonic() + seconds))

    def check(self, cases: int = 0) -> None:
        """Raise OutOfTime if the deadline has passed, or if so many cases use the budget up."""
        if self.left <= 0 or cases >= self.most_cases:
            raise OutOfTime
