"""An accept line offers no size with a failure or with unchecked results, and says why it offers none."""

from shapefuzz.core.targets import parse_target
from support.trying import try_model

QUICK = {"max_cases": 40, "reduce_time": 0, "min_dim": 1}


def test_no_batch_is_offered_at_which_mixing_could_not_be_judged(tmp_path):
    text = "g (float[batch, 3] x) => (float[2, 3] y) { y, places = TopK <axis = 0> (x, $[2]) }"
    said = try_model(tmp_path, text, **QUICK).failure.diagnosis
    assert (said.headline, said.accept) == ("the model fails when batch is 1", None)
    assert "the results could not be checked" in said.caveat


def test_no_size_is_offered_at_which_the_failing_check_could_not_judge(tmp_path):
    """Past a length of 8 the results differ from the reference's, and at 3 the reference gives none."""
    reference = tmp_path / "source.py"
    reference.write_text("def model(x):\n    assert x.shape[1] != 3\n    return x + (x.shape[1] > 8)\n")
    text = "g (float[1, length] x) => (float[1, length] y) { y = Identity(x) }"
    said = try_model(tmp_path, text, compare=parse_target(f"python:{reference}:model"), **QUICK).failure.diagnosis
    assert said.headline.endswith("when length is over 8")
    assert said.accept is None
    assert "the results could not be checked" in said.caveat


def test_no_size_is_offered_while_another_failure_shows_at_it(tmp_path):
    text = """g (float[1, length] x) => (float[1, 4] y) {
        best, places = TopK(x, $[4])  size = Abs(best)  y = Log(size)
    }"""
    failures = {finding.kind: finding for finding in try_model(tmp_path, text, **QUICK).report.failures}
    assert failures["error"].diagnosis.accept is None
    assert "the model's other faults" in failures["error"].diagnosis.caveat
    known = {failures["nonfinite"].id: "a blank input never comes"}
    findings = try_model(tmp_path, text, known=known, **QUICK).report.findings
    assert [finding.diagnosis.accept for finding in findings if finding.kind == "error"] == ["--dim length=4.."]


def test_any_number_of_whole_groups_is_offered(tmp_path):
    text = """g (float[batch, 3] x) => (float[clips, 3] y) {
        clips = Reshape(x, $[-1, 4, 3])  y = ReduceMean <keepdims = 0> (clips, $[1])
    }"""
    assert try_model(tmp_path, text, **QUICK).failure.diagnosis.accept == "--dim batch=4..:4"
