"""A model against another ONNX file, a Python file, or a live function."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import shapefuzz
from support.building import build, save
from support.command_line import ROOT, command
from support.saved_cases import assert_reproduces, kept_nodes, run_script
from support.trying import only_failure

QUICK = {"max_cases": 60, "min_dim": 1, "checks": ["error", "target_mismatch"]}
SMOOTH = """
g (float[batch, length] x) => (float[batch, length] y) <float half = {0.5}> {
  [squash] soft = Tanh (x)
  [scale] scaled = Mul (soft, half)
  [wave] y = Sin (scaled)
}"""
SOURCE = """
import numpy as np

open("imported", "a").close()


def same(x):
    return np.sin(np.tanh(x) / 2)


def branching(x):
    return {"y": same(x) if x.shape[1] <= 20 else x}


def raising(x):
    raise KeyError("no weights")


def two(x):
    return x, x


def misnamed(image):
    return image
"""
POSITIONS = """
g (float[length] x) => (float[length] y) <int64 zero = {0}, int64 one = {1}> {
  length = Size (x)
  steps = Range (zero, length, one)
  [count] positions = Cast <to = TYPE> (steps)
  kept = Gather (positions, steps)
  [wave] waves = Sin (kept)
  wide = Cast <to = 1> (waves)
  [add] y = Add (x, wide)
}"""
TABLE = """
g (float[length] x) => (float[length] y) <float[4] table = {1, 2, 3, 4}, int64 zero = {0}, int64 one = {1}> {
  length = Size (x)
  positions = Range (zero, length, one)
  [look_up] rows = Gather (table, positions)
  y = Add (x, rows)
}"""


def same(x):
    return np.sin(np.tanh(x) / 2)


def check(graph, compare, **settings):
    return shapefuzz.check(save(Path("model.onnx"), graph), compare=compare, **QUICK | settings)


def original(graph):
    return f"onnx:{save(Path('original.onnx'), graph)}"


def source(name, text=SOURCE):
    Path("source.py").write_text(text)
    return f"python:source.py:{name}"


def assert_agrees(report):
    assert (report.status, report.findings) == ("passed", ()), report
    assert report.comparison.compared


def replay(*words):
    command("replay", *words, "--report-json", "replay.json")
    return json.loads(Path("replay.json").read_text())["cases"][0]["outcome"]


def layer(scale=None):
    """A layer with float weights, or with int8 ones whose scale is multiplied by this."""
    weights = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)
    step = np.float32(abs(weights).max() / 7)
    model = build(f"""g (float[batch, 16] x) => (float[batch, 16] y) {{
      {"w = DequantizeLinear (whole, step)" if scale else ""}
      [project] projected = MatMul (x, w)
      [negate] y = Neg (projected)
    }}""")
    held = {"whole": np.round(weights / step).astype(np.int8), "step": step * scale} if scale else {"w": weights}
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in held.items())
    return model


class TestAnotherFile:
    def test_the_first_node_that_differs_is_named_and_ends_the_case(self):
        finding = only_failure(check(SMOOTH, original(SMOOTH.replace("0.5", "0.6"))), "target_mismatch")
        assert (finding.node, finding.shapes) == ("scale", {"x": (1, 1)})
        assert kept_nodes(finding.case) == ["squash", "scale"]
        assert Path(finding.case, "reference.onnx").read_bytes() == Path("original.onnx").read_bytes()
        assert_reproduces(finding.case, "target_mismatch")
        assert (replay(), replay("--reduced")) == ("reproduced", "reproduced")
        Path("original.onnx").unlink()
        assert replay() == "reproduced"
        save(Path("model.onnx"), SMOOTH.replace("0.5", "0.6"))
        assert replay() == "fixed"

    def test_values_under_other_names_are_paired_by_their_contents(self):
        other = SMOOTH.replace("0.5", "0.6").replace("soft", "a").replace("scaled", "b")
        assert only_failure(check(SMOOTH, original(other)), "target_mismatch").node == "scale"

    def test_float16_positions_give_out(self):
        report = check(POSITIONS.replace("TYPE", "10"), original(POSITIONS.replace("TYPE", "1")))
        finding = only_failure(report, "target_mismatch")
        assert (finding.node, finding.shapes) == ("count", {"x": (2050,)})
        errors = {size: greatest for size, _, greatest in report.comparison.errors["length"]}
        assert errors[2049] < report.comparison.line < errors[2050]
        assert_reproduces(finding.case, "target_mismatch")
        assert run_script(finding.case, "passing").returncode == 0

    def test_a_static_one_is_compared_at_its_sizes_alone(self):
        static = SMOOTH.replace("batch, length", "3, 77")
        report = check(SMOOTH, original(static))
        assert_agrees(report)
        assert report.comparison.compared == 1
        assert report.comparison.not_compared > 10
        assert any("other fixed sizes" in note for note in report.notes)
        wrong = check(SMOOTH, original(static.replace("0.5", "0.6")))
        assert only_failure(wrong, "target_mismatch").shapes == {"x": (3, 77)}

    def test_ordinary_quantisation_passes_unless_the_user_draws_a_line(self):
        assert_agrees(check(layer(1), original(layer())))
        only_failure(check(layer(1), original(layer()), rtol=1e-3), "target_mismatch")

    def test_doubled_scales_fail(self):
        finding = only_failure(check(layer(2), original(layer())), "target_mismatch")
        assert finding.node == "project"
        assert_reproduces(finding.case, "target_mismatch")

    def test_inputs_are_cast_to_its_width(self):
        assert_agrees(check(SMOOTH, original(SMOOTH.replace("float[", "double[").replace("<float", "<double"))))

    @pytest.mark.parametrize(
        ("old", "new", "said"),
        [
            (" x)", " image)", "has the inputs 'image', and the model has 'x'"),
            (" y", " z", "has the outputs 'z', and the model has 'y'"),
            ("batch, length", "length", "input 'x' is float32[length] in the reference"),
            ("Sin", "NoSuchOperator", "does not load"),
        ],
    )
    def test_one_that_does_not_fit_is_refused(self, old, new, said):
        other = SMOOTH.replace(old, new).replace("(x)", "(image)" if "image" in new else "(x)")
        report = check(SMOOTH, original(other))
        assert report.status == "untested", report
        assert said in report.error, report


class TestPythonFile:
    def test_a_lost_branch_is_found_and_replayed_without_its_code(self):
        finding = only_failure(check(SMOOTH, source("branching")), "target_mismatch")
        assert finding.shapes == {"x": (1, 21)}
        Path("imported").unlink()
        assert (replay(), replay("--reduced")) == ("reproduced", "reproduced")
        assert not Path("imported").exists()
        assert replay("--compare", source("same")) == "fixed"
        case = shutil.move(finding.case, "elsewhere")
        assert_reproduces(case, "target_mismatch")
        assert run_script(case, "passing").returncode == 0

    def test_a_case_without_its_answers_is_not_fixed(self):
        finding = only_failure(check(SMOOTH, source("branching")), "target_mismatch")
        for answer in Path(finding.case).glob("*/output_0.pb"):
            answer.unlink()
        assert replay() == "unusable"

    def test_fuzz_compares_too(self):
        save(Path("model.onnx"), SMOOTH)
        words = ("--compare", source("same"), "--max-cases", 300, "--min-dim", 1, "--report-json", "report.json")
        ran = command("fuzz", "model.onnx", *words)
        assert ran.status == 0, ran
        assert ran.report["comparison"]["compared"] > 10, ran

    @pytest.mark.parametrize(
        ("name", "text", "said"),
        [
            ("same", "import no_such_package", ["No module named 'no_such_package'", "--compare-python"]),
            ("same", "def broken(:", ["cannot be imported", "SyntaxError"]),
            ("same", "raise SystemExit(3)", ["cannot be imported", "SystemExit at source.py line 1: 3"]),
            ("absent", SOURCE, ["called 'absent'", "'branching'"]),
            ("raising", SOURCE, ["KeyError at source.py line 16: 'no weights'", "x=float32["]),
            ("misnamed", SOURCE, ["unexpected keyword argument 'x'", "x=float32["]),
            ("two", SOURCE, ["returns 2 values", "['y']", "given {'x': ["]),
        ],
        ids=["package", "syntax", "exit", "name", "raises", "inputs", "outputs"],
    )
    def test_one_that_cannot_be_used_is_never_agreement(self, name, text, said):
        report = check(SMOOTH, source(name, text), max_cases=10)
        assert (report.status, [part for part in said if part not in report.error]) == ("untested", []), report.error


class TestLiveFunction:
    def test_an_equal_one_agrees_and_may_change_its_inputs(self):
        def in_place(x):
            x[...] = same(x)
            return [x]

        assert_agrees(check(SMOOTH, in_place))

    def test_another_shape_and_a_nan_are_mismatches(self):
        report = check(SMOOTH, lambda x: same(x)[:, :5])
        assert "is [1, 6], but [1, 5] in the reference" in only_failure(report, "target_mismatch").message
        root = "g (float[n] x) => (float[n] y) { negative = Neg (x)\n y = Sqrt (negative) }"
        assert "NaN" in only_failure(check(root, lambda x: np.sqrt(abs(x))), "target_mismatch").message

    def test_a_tie_that_is_broken_another_way_is_no_fault(self):
        first = "g (float[batch, 4] x) => (int64[batch] y) { y = ArgMax <axis = 1, keepdims = 0> (x) }"
        assert_agrees(check(first, lambda x: 3 - x[:, ::-1].argmax(1)))
        only_failure(check(first, lambda x: x.argmin(1)), "target_mismatch")

    @pytest.mark.parametrize(
        ("function", "said"),
        [
            (lambda x: np.random.default_rng().normal(size=x.shape), "different results"),
            (lambda x: x * np.nan, "finite"),
            (lambda x: "done", "returns text"),
        ],
    )
    def test_one_that_says_nothing_is_no_agreement(self, function, said):
        report = check(SMOOTH, function, max_cases=10)
        assert report.status == "untested", report
        assert report.findings == (), report
        assert said in report.error, report

    def test_an_error_is_the_exports_only_where_the_source_works(self):
        finding = only_failure(check(TABLE, lambda x: x + np.arange(1, len(x) + 1)), "error")
        assert "the fault came with the export" in finding.diagnosis.reference
        report = check(TABLE, lambda x: x + np.arange(1, 5)[np.arange(len(x))])
        assert (report.status, [finding.node for finding in report.warnings]) == ("passed", ["look_up"])
        assert "no fault of the export: IndexError" in report.warnings[0].diagnosis.caveat


def test_the_page_plots_the_error_by_size():
    save(Path("model.onnx"), SMOOTH.replace("length", '"<b>"'))
    words = ("--max-cases", 80, "--min-dim", 1, "--report-html", "page.html")
    assert command("run", "model.onnx", "--compare", source("branching"), *words).status == 1
    page = Path("page.html").read_text()
    assert 'aria-label="Error by &lt;b&gt;"' in page
    assert {'<g class="mark" stroke="var(--pass)">', '<g class="mark" stroke="var(--fail)">'} <= {
        line.strip().partition("<title>")[0] for line in page.splitlines()
    }


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"compare": "python:source.py"}, "needs a file and a name"),
        ({"compare": "original.onnx"}, "write onnx:original.onnx"),
        ({"compare": "onnx:"}, "needs the file"),
        ({"compare": same, "compare_python": "python"}, "runs in this process"),
    ],
)
def test_a_malformed_reference_is_refused(settings, said):
    with pytest.raises(ValueError, match=said):
        shapefuzz.check(save(Path("model.onnx"), SMOOTH), **settings)


def test_a_reference_is_no_target_and_must_exist():
    onnx.save(build(SMOOTH), "model.onnx")
    assert "Give it to --compare" in shapefuzz.check("model.onnx", target="onnx:model.onnx").error
    assert "gone.onnx does not exist" in shapefuzz.check("model.onnx", compare="onnx:gone.onnx").error


def test_the_commands_of_the_manual():
    page = (ROOT / "docs/comparing.md").read_text()
    Path("source.py").write_text(page.partition("```python\n")[2].partition("```")[0])
    for name in ("model.onnx", "original.onnx"):
        save(Path(name), "g (float[1, length] x) => (float[1, length] y) { y = Tanh (x) }")
    lines = re.findall(r"```sh\nshapefuzz (.*)", page)
    assert [command(*line.split(), "--max-cases", 80).status for line in lines] == [0, 1]


def test_an_output_that_the_reference_does_not_give_is_named():
    graph = "g (float[n] x) => (float[n] y, float[n] z) { y = Tanh(x) z = Neg(x) }"
    notes = " ".join(check(graph, lambda x: (np.tanh(x), None)).notes)
    assert "Never compared, since one side gives no tensor: 'z'." in notes
    assert "Never" not in " ".join(check(graph, lambda x: (np.tanh(x), -x)).notes)


PADDED = """
g (int64[batch, length] ids, int64[batch, length] attention_mask) => (float[batch, length] y)
  <float[4] w = {1, 2, 3, 4}> {
  y = Gather (w, ids)
}"""


def test_a_difference_at_padded_positions_alone_is_no_failure():
    def zeroed(ids, attention_mask):
        return ((ids + 1) * attention_mask).astype(np.float32)

    def spilling(ids, attention_mask):
        return zeroed(ids, attention_mask) + (attention_mask == 0).any()

    assert check(PADDED, zeroed).status == "passed"
    assert [finding.kind for finding in check(PADDED, spilling).failures] == ["target_mismatch"]


def test_a_fault_with_no_rule_gets_none_and_a_blank_input_clears_no_size():
    graph = "g (float[n] x) => (float[n] y) { y = Identity(x) }"
    report = check(graph, lambda x: x * (1 + (bin(len(x)).count("1") == 3)), max_cases=300)
    assert [finding.when for finding in report.failures] == [None]
    ends = [end for span in report.dims["n"].passed for end in span]
    assert ends and not [size for size in ends if bin(size).count("1") == 3]


def test_the_node_that_is_named_follows_values_that_agree():
    model = """g (float[n] x) => (float[n] y) {
      [count] size = Shape (x)
      [ones] gate = ConstantOfShape <value = float[1] {1}> (size)
      [squash] soft = Tanh (x)
      [wrong] wave = Sin (soft)
      y = Mul (wave, gate)
    }"""
    save(Path("first.onnx"), "g (float[n] x) => (float[n] y) { a = Tanh (x) b = Cos (a) y = Identity (b) }")
    assert [finding.node for finding in check(model, "onnx:first.onnx").failures] == ["wrong"]
