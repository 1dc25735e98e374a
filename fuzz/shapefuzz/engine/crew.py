"""Who runs the rounds of a fuzz run."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from shapefuzz.guided.rounds import Harvest, Mission, Order
from shapefuzz.guided.scout_pool import ScoutPool


class CrewLost(Exception):
    """No more rounds can be run there."""


class Crew(Protocol):
    round_seconds: float

    def size(self) -> int:
        """How many rounds can run at once just now. Raises CrewLost."""

    def start(self, order: Order) -> Future[Harvest]:
        """The future raises RoundLost when there is no harvest."""

    def close(self) -> None: ...


class LocalCrew:
    # Between rounds a scout waits only for a pipe, so they can be short enough to keep the status live.
    round_seconds = 1.0

    def __init__(self, mission: Mission, scouts: int) -> None:
        self._scouts = scouts
        self._pool = ScoutPool(mission)
        self._threads = ThreadPoolExecutor(scouts)

    def size(self) -> int:
        return self._scouts

    def start(self, order: Order) -> Future[Harvest]:
        return self._threads.submit(self._pool.run, order)

    def close(self) -> None:
        self._pool.close()
        self._threads.shutdown()
