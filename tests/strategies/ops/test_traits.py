import ast
import re
import typing

import onnx
import pytest
from onnx.helper import make_node

from hypothesis_onnx.model.graph import HOLDS_GRAPHS, VIEWS, Graph
from hypothesis_onnx.ops import Trait, carried_output, has_trait, names_with, nodes_with
from hypothesis_onnx.ops.table import OPERATORS
from support.command_line import ROOT


@pytest.mark.parametrize("trait", typing.get_args(Trait))
def test_some_operator_has_each_trait(trait):
    assert names_with(trait)


def test_an_operator_of_another_domain_does_not_get_the_traits_of_its_namesake():
    assert has_trait(make_node("Div", [], []), "divides")
    assert has_trait(make_node("Div", [], [], domain="ai.onnx"), "divides")
    assert not has_trait(make_node("Div", [], [], domain="custom"), "divides")


def test_nodes_are_found_in_subgraphs_too():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        g (bool c, float[2] x) => (float[2] y) {
            [outer] y = If(c) <
                then_branch = a () => (float[2] p) { [noise] p = RandomNormalLike(x) },
                else_branch = b () => (float[2] q) { [plain] q = Dropout(x) }
            >
        }""")
    assert [node.name for node in nodes_with(Graph(model), "random")] == ["noise"]


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (make_node("LSTM", list("xwrblhc"), ["y", "h1", "c1"]), {5: "h1", 6: "c1"}),
        (make_node("LSTM", list("xwrblhc"), ["y", "", "c1"]), {6: "c1"}),
        (make_node("GRU", list("xwrblh"), ["y"]), {}),
        (make_node("Attention", list("qkvmab"), ["y", "a1", "b1"]), {4: "a1", 5: "b1"}),
        (make_node("Attention", list("xwbmpa"), ["y", "p1"], domain="com.microsoft"), {4: "p1"}),
        (make_node("Loop", list("ncab"), ["a1", "b1", "rows"]), {2: "a1", 3: "b1"}),
        (make_node("Scan", list("sx"), ["s1", "rows"], num_scan_inputs=1), {0: "s1"}),
    ],
)
def test_a_state_comes_back_at_its_own_output(node, expected):
    carried = {position: carried_output(node, position) for position in range(len(node.input))}
    assert {position: name for position, name in carried.items() if name} == expected


def listed_operators(tree):
    """Yield each set, tuple, list or table of plain values that names several operators."""
    names = {name for _, name in OPERATORS}
    for node in ast.walk(tree):
        if isinstance(node, ast.Set | ast.Tuple | ast.List):
            items = node.elts
        elif isinstance(node, ast.Dict) and not all(isinstance(value, ast.Name) for value in node.values):
            items = node.keys  # a dict of named functions only dispatches
        else:
            continue
        listed = [item.value for item in items if isinstance(item, ast.Constant) and item.value in names]
        if len(listed) > 1:
            yield listed


def test_facts_about_operators_are_traits_and_not_lists_of_names():
    quoted = re.compile("|".join(f'"{name}"' for _, name in OPERATORS))
    found = {}
    for path in [*ROOT.glob("fuzz/shapefuzz/**/*.py"), *ROOT.glob("strategies/hypothesis_onnx/**/*.py")]:
        source = path.read_text(encoding="utf-8")
        if path.parent.name != "ops" and len(quoted.findall(source)) > 1:
            found[path.relative_to(ROOT).as_posix()] = list(listed_operators(ast.parse(source)))
    # The table is built on the graph, which therefore cannot ask it.
    assert len(found.pop("strategies/hypothesis_onnx/model/graph.py")) == 4
    assert {path: lists for path, lists in found.items() if lists} == {}


def test_the_views_of_the_graph_are_the_reshapes_of_the_table():
    assert {*names_with("reshapes"), "Identity"} == VIEWS


def test_each_comparison_can_be_evaluated():
    assert {name for (_, name), entry in OPERATORS.items() if entry.comparison} == set(names_with("compares"))


def test_the_graph_knows_every_standard_operator_that_holds_a_graph():
    holders = {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if not schema.domain and any(held.type.name == "GRAPH" for held in schema.attributes.values())
    }
    assert holders == HOLDS_GRAPHS
