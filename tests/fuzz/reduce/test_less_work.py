"""The short cuts after the search give the same answers as the long ways, with fewer models loaded."""

import pytest

from shapefuzz.runtime.runner import Runner
from support.building import save
from support.runtimes import skip_unless_it_kills_the_runtime
from support.saved_cases import node_names, run_both_inputs
from support.trying import try_model


@pytest.fixture
def loads(monkeypatch):
    """Each program that a worker has loaded."""
    programs, load = [], Runner._load

    def counting_load(runner, program, *options, **named_options):
        programs.append(program)
        return load(runner, program, *options, **named_options)

    monkeypatch.setattr(Runner, "_load", counting_load)
    return programs


def test_all_before_a_node_that_finds_nothing_goes_in_one_cut(tmp_path, loads):
    """The scores and the boxes have lengths that no input has, and no single tensor leads to both."""
    towers = "".join(
        f"s{n + 1} = Conv <pads = [1, 1]> (s{n}, $(1, 1, 3)) b{n + 1} = Conv <pads = [1, 1]> (b{n}, $(1, 1, 3))\n"
        for n in range(20)
    )
    text = f"""g (float[1, 1, length] x) => (float[found, 1] y) {{
        s0 = Concat <axis = 2> (x, x)
        b0 = Concat <axis = 2> (x, x, x)
        {towers}
        scores = Reshape(s20, $[-1])
        boxes = Reshape(b20, $[-1, 1])
        strength = Abs(scores)
        is_found = Greater(strength, $0.0)
        [select] places = NonZero(is_found)
        [pick] picked = Gather(boxes, places)
        [flatten] y = Reshape(picked, $[-1, 0])
    }}"""
    tried = try_model(tmp_path, text, min_dim=1, max_cases=40, checks=frozenset({"error"}))
    assert node_names(tried.reduced()) == ["select", "pick", "flatten"]
    assert len(loads) < 30
    run_both_inputs(tried.case(), "error")


def test_the_sizes_of_a_crash_are_learnt_without_loading_the_whole_model_for_each(tmp_path, loads):
    text = """g (float[1, length, 2, 2] x) => (float[1, length, 2, ?] y) {
        shape = Shape(x)
        length = Slice(shape, $[1], $[2])
        rest = Mod(length, $[3])
        some = Slice(x, $[0], rest, $[1])
        [contract] scores = Einsum <equation = "blhd,bshd->blhs"> (x, some)
        y = Tanh(scores)
    }"""
    path = save(tmp_path / "model.onnx", text)
    skip_unless_it_kills_the_runtime(path, (1, 3, 2, 2))
    tried = try_model(tmp_path, path, min_dim=1, max_cases=20, checks=frozenset({"crash"}))
    assert tried.failure.node == "contract"
    crashing = [length for length in range(1, 200) if eval(tried.failure.when, {"length": length})]
    assert crashing == list(range(3, 200, 3))
    # Finding that period takes more than 40 crashes.
    assert sum(not program.brief for program in loads) < 25
