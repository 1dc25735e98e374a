"""Tests a model inside the test's process, and asks questions of the report."""

import dataclasses
import threading
from pathlib import Path

import onnx

from shapefuzz.commands.smoke import smoke_search
from shapefuzz.commands.testing import run_model
from shapefuzz.core.results import ModelReport
from shapefuzz.core.settings import Settings
from support.building import save


@dataclasses.dataclass
class Tried:
    path: Path
    report: ModelReport
    cases: dict[str, Path]

    @property
    def failure(self):
        assert len(self.report.failures) == 1, str(self)
        return self.report.failures[0]

    def warning(self, kind):
        """The one warning of a kind, leaving aside those that need an empty input."""
        found = [finding for finding in self.report.warnings if finding.kind == kind and not finding.empty_input]
        assert len(found) == 1, str(self)
        return found[0]

    def case(self, finding=None):
        return self.cases[(finding or self.failure).id]

    def reduced(self, finding=None):
        return onnx.load(self.case(finding) / "model.onnx")

    def assert_passed(self):
        assert self.report.status == "passed", str(self)
        assert self.report.passed > 0

    def assert_quiet(self, strictly=False):
        """Nearly every model has a warning about an empty input, so those may stand, except `strictly`."""
        self.assert_passed()
        if strictly:
            assert not self.report.findings, str(self)
            assert self.report.passed >= 10
        assert all(finding.empty_input for finding in self.report.findings), str(self)

    def __str__(self):
        findings = [f"{finding.severity} {finding.id}: {finding.diagnosis}" for finding in self.report.findings]
        return "\n".join([f"{self.path} {self.report.status} {self.report.error or ''}", *findings])


def try_model(folder, model, search=smoke_search, listener=lambda event: None, stop=None, **settings):
    """Test a model, its text or its path. Unless a test says otherwise, a count ends the search and no clock does."""
    if not isinstance(model, Path):
        model = save(folder / "model.onnx", model)
    usual = {"max_cases": 150, "reduce_time": 600, "timeout": 60, "crashes": folder / "crashes", "project": folder}
    report = run_model(model, Settings(**usual | settings), search, listener, stop or threading.Event())
    assert "a bug in shapefuzz" not in (report.error or ""), report.error
    cases = {finding.id: Path(finding.case).resolve() for finding in report.findings if finding.case}
    return Tried(model, report, cases)


def try_by_default(folder, model):
    """As `shapefuzz run` does with no flags."""
    defaults = {name: getattr(Settings(), name) for name in ("max_cases", "reduce_time", "timeout")}
    return try_model(folder, model, **defaults)


def only_failure(report, kind):
    assert [finding.kind for finding in report.failures] == [kind], report
    assert report.status == "failed"
    return report.failures[0]
