"""What the terminal says around the findings: the heading, the table, the checks and the last line."""

import dataclasses

from shapefuzz.checks import KINDS
from shapefuzz.core.comparison import Comparison
from shapefuzz.core.events import Finished, Progress
from shapefuzz.core.results import CheckReport, DimReport, ModelReport
from shapefuzz.reports.checks import check_rows
from shapefuzz.reports.terminal import TerminalReport
from support import models
from support.trying import try_model

PASSED = ModelReport("model.onnx", "passed", cases=40, seconds=1.0, target="ONNX Runtime")
# A batch of 0 raises an error, and a length of 0 gives NaN.
EMPTY_INPUTS = """g (float[batch, length] x) => (float[1] y) {
    first = Gather(x, $[0])  total = ReduceSum <keepdims = 0> (first, $[1])
    length = Shape <start = 1> (x)  count = Cast <to = 1> (length)  y = Div(total, count)
}"""


def shown(capsys, *reports):
    terminal = TerminalReport()
    for report in reports:
        terminal(Finished(report))
    terminal.close(list(reports))
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_all_warnings_about_size_0_take_one_line(tmp_path, capsys):
    report = try_model(
        tmp_path, EMPTY_INPUTS, max_cases=40, reduce_time=0, checks=frozenset({"error", "nonfinite"})
    ).report
    assert len(report.warnings) == 2
    lines = shown(capsys, report)
    [warning] = [line for line in lines if line.startswith("warning")]
    assert "fail" in warning and "NaN" in warning
    assert "the model can return NaN or infinity when length is 0, and can fail when batch is 0" in warning
    assert lines[-1].startswith("PASSED no failure, 1 warning in ")

    strictly = shown(capsys, dataclasses.replace(report, strict=True, status="failed"))
    assert sum(line.startswith("WARNING") for line in strictly) == 2
    assert strictly[-1].startswith("FAILED no failure, 2 warnings (which --strict counts)")


def test_an_example_names_the_dim_at_fault_among_many(tmp_path):
    inputs = ", ".join(f"float[n{place}] x{place}" for place in range(8))
    text = f"g ({inputs}) => (float[3] y) {{ [cut] y = Reshape(x7, $[3]) }}"
    symptom = try_model(tmp_path, text, min_dim=1, max_cases=10, reduce_time=0).failure.diagnosis.symptom
    assert symptom.startswith("Reshape 'cut' fails at n0=1, n1=1, n2=1, n3=1, n7=1 and 3 other dims: ")


def test_the_live_count_never_exceeds_that_of_the_report(tmp_path):
    """Two nodes refuse the same lengths, and that is one failure."""
    text = """g (float[length] x) => (float[2, ?] y) {
        [pairs] pairs = Reshape(x, $[2, -1])  [fours] fours = Reshape(pairs, $[4, -1])  y = Reshape(fours, $[2, -1])
    }"""
    events = []
    report = try_model(tmp_path, text, listener=events.append, max_cases=40, reduce_time=0).report
    assert len(report.failures) == 2
    assert max(event.findings for event in events if isinstance(event, Progress)) == 1


def test_a_proof_says_so_where_the_model_runs_at_a_single_batch(tmp_path):
    def proved(text):
        rows = check_rows(try_model(tmp_path, text, min_dim=1, max_cases=10, reduce_time=0).report)
        return next(row.text for row in rows if row.label == "proved")

    assert proved(models.DYNAMIC_BATCH).endswith("for every size at which the model runs")
    assert proved(models.BAKED_BATCH).endswith("though the model runs only at batch=1")


def test_checks_that_stand_alike_share_a_row_and_none_is_left_out_in_silence():
    checks = {kind: CheckReport("tested", {"batch": 8}) for kind in KINDS}
    checks["crash"] = CheckReport("not_checked", reason="it was left out")
    checks["batch_mixing"] = CheckReport("not_checked", reason="it was left out")
    checks["step_mismatch"] = CheckReport("not_applicable", reason="there is no cache")
    tested, *others = check_rows(dataclasses.replace(PASSED, checks=checks))
    assert tested.text.startswith("up to batch=8: outputs have their declared shapes, ")
    assert others == [
        ("not checked", "whether nothing crashes or samples in a batch are independent: it was left out"),
        ("not checked", "feeding in pieces (there is no cache)"),
    ]


def test_the_last_line_names_a_stated_size_that_was_proved_and_not_run(tmp_path, capsys):
    dims = {"batch": "1..1000000000"}
    report = try_model(tmp_path, models.DYNAMIC_BATCH, dims=dims, max_cases=20).report
    last = shown(capsys, report)[-1]
    assert last.startswith("PASSED") and last.endswith("; not run: your batch=1000000000")


def test_a_pipelines_files_the_declared_range_and_the_comparison_are_shown(capsys):
    pipeline = dataclasses.replace(
        PASSED,
        model="whisper",
        files=("whisper/encoder.onnx", "whisper/decoder.onnx"),
        dims={"batch": DimReport(passed=((1, 8),), declared=(1, 8)), "frames": DimReport(declared=(2, None))},
        comparison=Comparison("old.onnx", 3, 0, 0.001, {}, summary="as old.onnx"),
    )
    lines = shown(capsys, pipeline, dataclasses.replace(PASSED, status="failed"))
    assert lines[:7] == [
        "whisper the pipeline of encoder.onnx and decoder.onnx ONNX Runtime",
        "",
        "dim no failure seen failed at declared by the exporter",
        "batch 1 to 8 - 1 to 8",
        "frames - - 2 or more",
        "",
        "PASSED no failure in 40 cases, 1.0 s of search, seed 0; as old.onnx",
    ]
    assert lines[-1] == "FAILED 1 failed, 1 passed, of 1 model and 1 pipeline"


def test_an_interrupted_search_is_not_said_to_have_passed(capsys):
    assert shown(capsys, dataclasses.replace(PASSED, interrupted=True))[-1].startswith("INTERRUPTED no failure in")
