import numpy as np
import onnx.parser
import pytest

from hypothesis_onnx import InputError
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.naming import normalise
from support.building import build_from_parts
from support.spaces import runner


def with_function(body):
    return onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 20, "local": 1]>
        g (float x) => (float y) {{ a = local.F(x) y = local.F(a) }}
        <domain: "local", opset_import: ["": 20, "local": 1]> F (p) => (q) {{ {body} }}""")


def test_nodes_are_sorted_and_unnamed_ones_called_after_their_output():
    model = build_from_parts("float x", "y = Abs(a) a = Neg(x)")
    assert normalise(model, "m.onnx") == {}
    assert [node.name for node in model.graph.node] == ["Neg_a", "Abs_y"]


def test_names_that_repeat_across_branches_become_unique_and_results_stay():
    branch = "g () => (float r) {{ [step] r = {}(x) }}"
    body = f"[pick] y = If<then_branch={branch.format('Neg')}, else_branch={branch.format('Abs')}>(c)"
    model = build_from_parts("float x, bool c", body)
    assert normalise(model, "m.onnx") == {"step~2": "step"}
    graph, run = Graph(model), runner(model)
    assert graph.scope["step~2"] == (("pick", "else_branch"),)
    assert graph.nodes["step"].output != graph.nodes["step~2"].output
    assert [run({"x": np.array(2, np.float32), "c": np.array(flag)})[0] for flag in (True, False)] == [-2, 2]


def test_functions_are_inlined():
    normalise(model := with_function("q = Neg(p)"), "m.onnx")
    assert [node.op_type for node in Graph(model).nodes.values()] == ["Neg", "Neg"]


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(InputError, match="'F' calls itself"):
        normalise(with_function("q = local.F(p)"), "m.onnx")


@pytest.mark.parametrize(
    ("call", "result", "stays_whole"),
    [("Leak", -0.5, False), ("Leak <slope = 2.0>", -2, False), ("Wrap <outer = 3.0>", -3, False), ("Wrap", -0.5, True)],
)
def test_a_functions_default_attribute_is_not_lost(call, result, stays_whole):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 20, "local": 1]>
        g (float x) => (float y) {{ y = local.{call} (x) }}
        <domain: "local", opset_import: ["": 20]>
        Leak <slope: float = 0.5> (p) => (q) {{ q = LeakyRelu <alpha: float = @slope> (p) }}
        <domain: "local", opset_import: ["local": 1]>
        Wrap <outer> (p) => (q) {{ q = local.Leak <slope: float = @outer> (p) }}""")
    feed = {"x": np.array(-1, np.float32)}
    as_given = runner(model)(feed)
    normalise(model, "m.onnx")
    assert (runner(model)(feed), bool(model.functions)) == (as_given, stays_whole)
    assert stays_whole or as_given == [result]
