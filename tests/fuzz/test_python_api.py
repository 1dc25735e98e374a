import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shapefuzz
from support import project_models as models
from support.building import save
from support.command_line import ENVIRONMENT

HEAVY = ("onnx", "onnxruntime", "numpy", "rich", "hypothesis", "hypothesis_onnx", "jinja2")


def python(*words):
    done = subprocess.run([sys.executable, *words], env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_the_public_names():
    assert shapefuzz.__all__ == ["Report", "assert_passed", "check", "fix"]


def test_importing_it_or_asking_for_help_loads_nothing_heavy():
    script = f"""
import sys, shapefuzz, shapefuzz.pytest_plugin
from shapefuzz.cli.main import shapefuzz as command
for words in [[], *([name] for name in command.commands)]:
    command.main([*words, "--help"], standalone_mode=False)
print([name for name in {HEAVY} if name in sys.modules])
"""
    assert python("-c", script).stdout.splitlines()[-1] == "[]"


def test_the_helper_tells_the_finding(baked_project):
    assert isinstance(baked_project, shapefuzz.Report)
    [finding] = baked_project.failures
    assert (finding.node, finding.origin, finding.shapes) == ("hidden", "flatten", {"x": (2, 2, 2)})
    with pytest.raises(AssertionError, match=f"(?s)'hidden'.*shapefuzz replay {finding.case}"):
        shapefuzz.assert_passed(baked_project)


def test_settings_outrank_the_config_which_can_be_ignored(baked_project):
    Path("shapefuzz.toml").write_text("max-cases = 10\ndims = { batch = 1 }")
    shapefuzz.assert_passed(shapefuzz.check("model.onnx"))
    assert shapefuzz.check("model.onnx", dims={"batch": [1, 2]}).status == "failed"
    assert shapefuzz.check("model.onnx", config=False, max_cases=10).status == "failed"


def test_a_bad_setting_raises_and_a_bad_model_is_untested():
    with pytest.raises(ValueError, match="Did you mean 'seed'"):
        shapefuzz.check("model.onnx", sead=1)
    with pytest.raises(AssertionError, match=r"model\.onnx does not exist"):
        shapefuzz.assert_passed(shapefuzz.check("model.onnx"))


def test_check_leaves_the_caller_as_it_was():
    save(Path("model.onnx"), models.HEALTHY)
    Path("caller.py").write_text("""
import json, os, signal, psutil, shapefuzz
def state():
    return dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
before = state()
report = shapefuzz.check("model.onnx", max_cases=100)
print(json.dumps([report.cases, state() == before, len(psutil.Process().children()), sorted(os.listdir())]))
""")
    assert json.loads(python("caller.py").stdout) == [100, True, 0, ["caller.py", "model.onnx"]]


def test_pytest_collects_saved_cases_only_on_request(baked_project):
    Path("pytest.ini").write_text("[pytest]\ntestpaths = tests\n")
    Path("tests").mkdir()
    Path("tests/test_theirs.py").write_text("def test_theirs(): pass\n")

    def summary(*words):
        return python("-m", "pytest", "-q", "-p", "no:hypothesispytest", *words).stdout

    assert "\n1 passed in" in summary(".")
    failing = summary("--shapefuzz")
    assert "\n1 failed, 1 passed in" in failing
    assert "'hidden'" in failing
    save(Path("model.onnx"), models.HEALTHY)
    assert "\n1 passed in" in summary("--shapefuzz", "crashes")


def test_numbers_in_the_callers_modules_do_not_change_the_random_cases(tmp_path):
    save(tmp_path / "model.onnx", "g (float[n] x) => (float[n] y) { y = Neg(x) }")
    (tmp_path / "numbers_of_mine.py").write_text(f"SIZES = {list(range(101, 1000))}")
    program = """
import sys, shapefuzz
from shapefuzz.search.searching import Search
if sys.argv[1:]:
    import numbers_of_mine
attempt = Search.attempt
Search.attempt = lambda self, recipe, *rest, **more: print(recipe.sizes) or attempt(self, recipe, *rest, **more)
shapefuzz.check("model.onnx", max_cases=300)
"""
    alone, among_numbers = (
        subprocess.run([sys.executable, "-c", program, *words], cwd=tmp_path, capture_output=True, check=True).stdout
        for words in ([], ["import"])
    )
    assert alone.count(b"\n") >= 300
    assert alone == among_numbers


def test_numpy_numbers_are_numbers():
    path = save(Path("model.onnx"), models.BAKED)
    assert shapefuzz.check(path, dims={"batch": np.int64(1)}, max_cases=np.int32(5)).status == "passed"


def test_a_repair_is_not_taken_for_a_report():
    repair = shapefuzz.fix(save(Path("model.onnx"), models.BAKED), "fixed.onnx", max_cases=5)
    with pytest.raises(TypeError, match="takes what check"):
        shapefuzz.assert_passed(repair)
