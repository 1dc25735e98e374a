import pkgutil

import pytest

from shapefuzz.core.results import ModelReport
from shapefuzz.reports.formats import FORMATS


@pytest.mark.parametrize("report_format", FORMATS, ids=lambda each: each.name)
def test_a_format_has_the_writers_and_the_beginning_that_it_states(report_format):
    for writer in report_format.writers.values():
        assert callable(pkgutil.resolve_name(f"shapefuzz.reports.{writer}"))
    text = report_format.text("models", [ModelReport("model.onnx", "passed")])
    assert text.encode().lower().startswith(report_format.beginning)
