"""Runs a reference that is an object in the caller's own process, where no limit can be put on it."""

import platform
from collections.abc import Mapping
from typing import Any

from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.runner import MOST_DATA_BYTES, Program, Runner, failure, returned
from shapefuzz.runtime.worker import python_adapter, serve


class LiveRunner(Runner):
    def start(self) -> None:
        """There is no worker."""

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
        patience: float = 0,
        filler: int = 0,
    ) -> Outcome:
        request = [self._session(program), dict(feed), MOST_DATA_BYTES * data, program.traces]
        answer, said = serve.answer(serve.summarised_run, request)
        return returned(said) if answer == "ok" else failure(answer, said, "error")
