import pytest

from hypothesis_onnx.inputs.dim_rules import RULES, Meeting
from strategy_models import build


@pytest.mark.parametrize(
    ("call", "shapes", "expected"),
    [
        ("Add", [("a", 1, "b"), ("c", "d")], [("b", "d")]),
        ("Where", [("a",), None, ("b",)], [("a", "b")]),
        ("Concat <axis=-1>", [("a", "b"), ("c", "d")], [("a", "c")]),
        ("MatMul", [("a", "b", "c"), ("d", "e", "f")], [("c", "e"), ("a", "d")]),
        ("MatMul", [("a", "b"), (4, 5)], [("b", 4, True)]),
        ("Gemm <transB=1>", [("a", "b"), (4, 5)], [("b", 5, True)]),
        ("Gemm <transA=1>", [("a", "b"), (4, 5)], [("a", 4, True)]),
        ("Conv <group=2>", [("n", "c", "t"), (8, 3, 1)], [("c", 6, True)]),
        ("ConvTranspose <group=2>", [("n", "c", "t"), (8, 3, 1)], [("c", 8, True)]),
        ("InstanceNormalization", [("n", "c", "t"), (3,)], [("c", 3, True)]),
        ("LayerNormalization", [("n", "c"), (3,)], [("c", 3, True)]),
        ("LayerNormalization", [("n", "c"), (1,)], []),
        (
            "GRU",
            [("t", "n", "f"), (1, 6, 3), (1, 6, 2), None, ("m",), (1, "k", "h")],
            [("f", 3, True), ("n", "m"), ("n", "k"), ("h", 2, True)],
        ),
        ('Einsum <equation="ij, jk->ik">', [("a", "b"), ("c", "d")], [("b", "c")]),
        ("EmbedLayerNormalization", [("a", "b"), ("c", "d"), *[None] * 5, ("a", "e")], ["ac", "bd", "be"]),
    ],
)
def test_each_rule_names_the_dims_that_meet(call, shapes, expected):
    node = build("float x", f"y = {call} (x)").graph.node[0]
    found = [met for met in RULES[node.op_type](node, shapes) if met.left != met.right and None not in met]
    assert found == [Meeting(*meeting) for meeting in expected]


@pytest.mark.parametrize("op", RULES)
def test_unknown_shapes_tie_nothing(op):
    node = build("float x", f"y = {op} (x, x)").graph.node[0]
    assert all(None in meeting for meeting in RULES[op](node, [None, None]))
