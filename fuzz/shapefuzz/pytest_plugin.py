"""Collects saved cases as tests, when pytest is given --shapefuzz. Without that flag it does nothing."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from shapefuzz.config.project import Project


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("shapefuzz").addoption(
        "--shapefuzz", action="store_true", help="replay the cases that shapefuzz has saved, each as a test"
    )


def pytest_configure(config: pytest.Config) -> None:
    """With --shapefuzz, collect saved cases, and add the crashes folder unless the user has named paths to test."""
    if not config.getoption("shapefuzz"):
        return
    from hypothesis_onnx.errors import InputError
    from shapefuzz.config.document import find_config
    from shapefuzz.config.keys import Layer
    from shapefuzz.config.project import Project

    try:
        project = Project(find_config(), Layer("", {}))
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(_Collection(project), "shapefuzz-cases")
    crashes = project.crashes.resolve()
    is_covered = any(crashes.is_relative_to(Path(argument).resolve()) for argument in config.args)
    if config.args_source != pytest.Config.ArgsSource.ARGS and crashes.is_dir() and not is_covered:
        config.args.append(str(crashes))


class _Collection:
    """The hooks that --shapefuzz turns on. `project` is the config under which the cases are replayed."""

    def __init__(self, project: "Project") -> None:
        self._project = project

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        """Collect a file if it is the record of a saved case."""
        from shapefuzz.store.record import RECORD

        # Other tools have files called case.json too.
        if file_path.name != RECORD or not file_path.with_name("repro.py").exists():
            return None
        case = SavedCase.from_parent(parent, path=file_path)
        case.project = self._project
        return case


class SavedCase(pytest.File):
    """The case.json of one saved case, as a file that holds a single test."""

    project: "Project"

    def collect(self) -> Iterator[pytest.Item]:
        yield Replay.from_parent(self, name="replay")


class Replay(pytest.Item):
    """The test of one saved case: whether today's model still shows its fault."""

    parent: SavedCase

    def runtest(self) -> None:
        """Replay the case. It passes once it is fixed, and a known finding or a warning is an expected failure."""
        from hypothesis_onnx.errors import InputError
        from shapefuzz.commands.replaying import replay_cases
        from shapefuzz.config.replaying import ReplaySettings
        from shapefuzz.reports.plain import replay_lines

        try:
            source = ReplaySettings(self.parent.project)
            [replayed] = replay_cases(
                [self.path.parent], model=None, reduced=False, source=source, stop=threading.Event()
            )
        except InputError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        said = f"{replayed.outcome}: " + "\n".join(replay_lines(replayed))
        if replayed.fails or replayed.outcome == "unusable":
            pytest.fail(said, pytrace=False)
        if replayed.outcome == "skipped":
            pytest.skip(replayed.detail)
        if replayed.outcome != "fixed":
            pytest.xfail(f"{'known' if replayed.known else 'warning'}: {replayed.headline}")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.parent.name
