"""Runs a reference that is an object in the caller's own process, where no limit can be put on it."""

import platform
from collections.abc import Mapping
from typing import Any

from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import MOST_DATA_BYTES, Runner, failure, returned
from shapefuzz.runtime.worker import python_adapter, serve
from shapefuzz.runtime.worker.thinning import Thinning


class LiveRunner(Runner):
    """A Runner without a worker. It calls the function as a worker would, and ignores all timeouts."""

    def start(self) -> None:
        """Do nothing, since there is no runtime to import."""

    @property
    def version(self) -> str:
        return platform.python_version()

    def load(self, program: Program) -> Outcome:
        return Outcome("ok")

    def _session(self, program: Program) -> python_adapter.Session:
        return python_adapter.Session(self.target.function, {"outputs": program.outputs, "traces": program.traces})

    def describe(self, program: Program) -> Mapping[str, Any]:
        return self._session(program).describe()

    def run(
        self,
        program: Program,
        feed: Mapping[str, Any],
        data: bool = False,
        timeout: float = 0,
        soft_timeout: float = 0,
        filler: int = 0,
        thinning: Thinning | None = None,
    ) -> Outcome:
        """Call the reference, and return an outcome like a worker's. The time limits and the filler have no effect."""
        request = [self._session(program), dict(feed), MOST_DATA_BYTES if data else 0, program.traces, thinning]
        answer, said = serve.answer(serve.summarised_run, request)
        return returned(said) if answer == "ok" else failure(answer, said, "error")
