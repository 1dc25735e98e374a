"""The workers that run a model and its edited copies."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from shapefuzz.core.settings import Settings
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.runner import Runner

# A crash may come and go, and is quick to try again. A hang costs a whole timeout.
_RETRIES = {"crash": 3, "out_of_memory": 1, "hang": 1}


@dataclass(frozen=True)
class Executor:
    """The two workers of a model: `main` runs the user's model, and `side` runs its edited copies."""

    # Edited copies get a worker of their own, so that they neither evict the user's model nor take it down with them.
    main: Runner
    side: Runner
    # Deaths of a worker that did not happen again, and the kinds of death that did.
    accidents: list[Outcome] = field(default_factory=list)
    _repeated: set[str] = field(default_factory=set)

    def share_memory(self, also: Iterable[Runner] = (), foreground: "Executor | None" = None) -> None:
        """Hold both workers to one --memory, with these others of the same thread and with those of a `foreground`."""
        neighbours = [self.main, self.side, *also]
        for runner in neighbours:
            runner.share_memory(neighbours, (foreground.main, foreground.side) if foreground else ())

    def confirmed(self, run: Callable[[], Outcome]) -> Outcome:
        """Return a run's outcome. The first death of each kind must show twice, since it may have come from outside."""
        first = run()
        if first.status not in _RETRIES or first.status in self._repeated:
            return first
        for _ in range(_RETRIES[first.status]):
            again = run()
            if again.status == first.status:
                self._repeated.add(first.status)
                return again
        self.accidents.append(first)
        return again


@contextlib.contextmanager
def open_executor(settings: Settings, stop: threading.Event) -> Iterator[Executor]:
    """The main worker imports its runtime while the caller reads the model. Both workers end with the block."""
    with (
        contextlib.closing(Runner(settings.target, settings, stop)) as main,
        contextlib.closing(Runner(settings.target, settings, stop)) as side,
    ):
        main.start()
        executor = Executor(main, side)
        executor.share_memory()
        yield executor
