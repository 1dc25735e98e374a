"""The workers that run a model and its variants."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import Target
from shapefuzz.model.references import Reference, open_reference
from shapefuzz.model.tally import Tally
from shapefuzz.runtime.live import LiveRunner
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.runner import Program, Runner

# A crash may come and go, and is quick to try again. A hang costs a whole timeout.
_RETRIES = {"crash": 3, "out_of_memory": 1, "hang": 1}


@dataclass(frozen=True)
class Executor:
    # Variants get a worker of their own, so that they neither evict the user's model nor take it down with them.
    main: Runner
    side: Runner
    # The compared target, and the converted file or the reference that it runs in place of the model.
    other: Runner | None = None
    converted: Program | None = None
    reference: Reference | None = None
    tally: Tally = field(default_factory=Tally)
    # Deaths of a worker that did not happen again, and the kinds of death that did.
    accidents: list[Outcome] = field(default_factory=list)
    _repeated: set[str] = field(default_factory=set)

    def confirmed(self, run: Callable[[], Outcome]) -> Outcome:
        """A worker can be killed or stalled from outside, so the first death of each kind must show twice."""
        first = run()
        if first.status not in _RETRIES or first.status in self._repeated:
            return first
        for _ in range(_RETRIES[first.status]):
            if (again := run()).status == first.status:
                self._repeated.add(first.status)
                return again
        self.accidents.append(first)
        return again


@contextlib.contextmanager
def open_executor(settings: Settings, stop: threading.Event) -> Iterator[Executor]:
    """The workers import their runtimes while the caller reads the model, and end with the block."""
    with contextlib.ExitStack() as stack:

        def runner(target: Target) -> Runner:
            kind = LiveRunner if target.function or target.answers else Runner
            return stack.enter_context(contextlib.closing(kind(target, settings, stop)))

        main, side = runner(settings.target), runner(settings.target)
        other = runner(settings.compare) if settings.compare else None
        for early in filter(None, (main, other)):
            early.start()
        if other and other.target.backend.is_reference:
            yield Executor(main, side, other, reference=stack.enter_context(open_reference(other)))
        else:
            file = settings.compare and settings.compare.file
            yield Executor(main, side, other, Program(str(file.absolute()), file.parent.absolute()) if file else None)
