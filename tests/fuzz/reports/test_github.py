"""GitHub drops annotations past the tenth, so the tenth says how many there are."""

import pytest

from shapefuzz.core.results import ModelReport
from shapefuzz.reports import github


@pytest.mark.parametrize(("models", "last"), [(10, "file=9.onnx"), (11, "title=2 more errors::")])
def test_no_annotation_is_dropped_in_silence(monkeypatch, capsys, models, last):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    for name in ("GITHUB_STEP_SUMMARY", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    github.publish_models([ModelReport(f"{number}.onnx", "untested", error="no") for number in range(models)])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 10
    assert last in lines[-1]
