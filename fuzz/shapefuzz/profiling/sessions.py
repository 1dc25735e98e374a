"""Opens the session that a user of the model would have.

The sessions of a search will not do for a profile. They have no memory arena, they use few threads, and they leave
large weights unpacked so as to share them. All of that changes both time and memory.
"""

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.peaks import Watch
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import Runner
from shapefuzz.runtime.worker.served import Served


class Session:
    """A model that is loaded in a worker of its own."""

    def __init__(self, runner: Runner, program: Program) -> None:
        self._runner = runner
        self._program = program

    def run(self, feed: Feed) -> Outcome:
        """Run a feed in all callers at once. The outcome has the outputs' shapes, and not their values."""
        return self._runner.run(self._program, feed)

    def watching_memory(self) -> AbstractContextManager[Watch]:
        return self._runner.watching_memory()

    def end_timings(self) -> Path | None:
        """Return the file with the time of each node in each run so far, if the session was opened to write one."""
        return self._runner.end_timings(self._program)


@contextlib.contextmanager
def fresh_session(variant: Variant, served: Served) -> Iterator[Session]:
    """Load the model in a new worker, since a process keeps much of the memory that it has once had."""
    runner, program = variant.runner, _program(variant, served)
    runner.restart()
    try:
        runner.load(program)  # if this fails, the first run tries again and says why
        yield Session(runner, program)
    finally:
        runner.restart()


def _program(variant: Variant, served: Served) -> Program:
    """Return what a worker loads for this session: the user's own file where possible, and else the working copy."""
    working = variant.working
    # Timings name the nodes, and only in our own copy does each node have a unique name.
    takes_users_file = working.runs_as_given and not served.timings_prefix
    return Program(
        model=str(working.path.absolute()) if takes_users_file else variant.model.SerializeToString(),
        folder=working.folder.absolute(),
        weight_bytes=working.weight_bytes,
        inputs=tuple(port.name for port in variant.inputs),
        outputs=tuple(port.name for port in variant.outputs),
        served=served,
    )
