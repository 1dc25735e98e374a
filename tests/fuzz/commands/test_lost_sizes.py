"""With another ONNX file as the reference, the two formulas say which sizes were lost and gained."""

import pytest

from shapefuzz.core.targets import parse_target
from support.building import build, save
from support.declaring import TABLE_OF_16, declaring
from support.trying import try_model

TABLE_OF_ZEROS = TABLE_OF_16.replace(
    "places = Slice($(16,),", "table = ConstantOfShape($[ROWS])  places = Slice(table,"
)
SHORT, LONG = (TABLE_OF_ZEROS.replace("ROWS", rows) for rows in ("16", "512"))


def compared(folder, new, old):
    reference = parse_target(f"onnx:{save(folder / 'old.onnx', old)}")
    return try_model(folder, new, compare=reference, max_cases=60)


def test_a_lost_size_is_a_failure_that_names_the_old_limit(tmp_path):
    tried = compared(tmp_path, SHORT, LONG)
    comparison = tried.report.comparison
    assert (comparison.lost, comparison.gained) == ("17 <= seq <= 512", None)
    assert "512" in tried.failure.diagnosis.reference
    assert comparison.time_ratio > 0


def test_a_gained_size_is_no_failure(tmp_path):
    tried = compared(tmp_path, LONG, SHORT)
    tried.assert_passed()
    assert (tried.report.comparison.lost, tried.report.comparison.gained) == (None, "17 <= seq <= 512")


@pytest.mark.parametrize(("old_end", "status"), [(512, "failed"), (16, "passed")])
def test_a_narrower_declared_range_does_not_excuse_a_size_that_the_old_file_was_meant_for(tmp_path, old_end, status):
    new = declaring(SHORT, "batch: VR[1, 8], seq: VR[1, 16]")
    old = declaring(LONG, f"batch: VR[1, 8], seq: VR[1, {old_end}]")
    assert compared(tmp_path, new, old).report.status == status


def test_an_axis_that_only_one_file_fixes_counts(tmp_path):
    fixed = build(LONG.replace("batch", "1"))
    assert compared(tmp_path, fixed, LONG).report.comparison.lost == "batch >= 2 and seq <= 512"
    assert compared(tmp_path, LONG, fixed).report.comparison.gained == "batch >= 2 and seq <= 512"
