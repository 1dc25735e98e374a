"""The workers that run a model and its variants."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from shapefuzz.core.settings import Settings
from shapefuzz.core.targets import Target
from shapefuzz.runtime.runner import Program, Runner


@dataclass(frozen=True)
class Executor:
    # Variants get a worker of their own, so that they neither evict the user's model nor take it down with them.
    main: Runner
    side: Runner
    # The compared target, and the converted file that it runs in place of the model.
    other: Runner | None = None
    converted: Program | None = None


@contextlib.contextmanager
def open_executor(settings: Settings, stop: threading.Event) -> Iterator[Executor]:
    """The workers import their runtimes while the caller reads the model, and end with the block."""
    with contextlib.ExitStack() as stack:

        def runner(target: Target) -> Runner:
            return stack.enter_context(contextlib.closing(Runner(target, settings, stop)))

        main, side = runner(settings.target), runner(settings.target)
        other = runner(settings.compare) if settings.compare else None
        for early in filter(None, (main, other)):
            early.start()
        file = settings.compare and settings.compare.file
        yield Executor(main, side, other, Program(str(file.absolute()), file.parent.absolute()) if file else None)
