"""What is said of a formula that is too long to print."""

import pytest

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.inference import read_graph
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.shapes.parsing import parse_condition
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.rules import Limit, Rule
from shapefuzz.core.tangled import is_tangled
from shapefuzz.reports.rules import limits_text, when_text
from support.building import build

AREAS = " and ".join(
    f"{cells} % ((h // {stride}) * (w // {stride})) == 0 and {cells} // ((h // {stride}) * (w // {stride})) == 8"
    for cells, stride in ((4608, 4), (1152, 8), (288, 16), (72, 32))
)
CROPPED_TABLE = " and ".join(
    f"({channels} * min(h // 2, 20) * min(w // 2, 20)) // max((h // 2) * (w // 2), 1) in (0, {channels})"
    f" and min(h // 2, {19 + channels}) * min(w // 2, 20) == (h // 2) * (w // 2) and min(h // 2, 20) == h // 2"
    for channels in (16, 24)
)


@pytest.mark.parametrize(
    ("formula", "fails", "runs"),
    [
        (AREAS, "at nearly all sizes of h and w", "(few sizes meet it, but it is met if h and w are each 96)"),
        (CROPPED_TABLE, "at nearly all sizes where h or w is over 41", "if h and w are each at most 41)"),
    ],
)
def test_a_formula_that_few_sizes_meet_is_said_to_be_one(formula, fails, runs):
    space, _ = read_graph(Graph(build("g (float[1, 1, h, w] x) => (y) { y = Relu(x) }")), Overrides(), "m.onnx")
    demand = parse_condition(formula, {name: variable(name) for name in "hw"})
    assert is_tangled(demand)
    assert when_text(Rule((Limit(demand),), Basis.PROVED), space) == fails
    assert limits_text(demand, space).endswith(runs)
