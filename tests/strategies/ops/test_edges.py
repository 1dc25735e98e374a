"""Each edge is the size from which a node behaves otherwise without raising."""

import pytest

from support.operator_cases import Case, analysed

WINDOW = "ms.GroupQueryAttention<num_heads=1,kv_num_heads=1,local_window_size=40> f[1,a,48] _ _ _ _ j{0} j(a) :3"


def edges_of(line):
    return [str(edge.condition) for edge in analysed(Case(line).model).edges]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Min ~[a] (255)", "a >= 257"),
        ("Clip ~[a] (0) (99)", "a >= 101"),
        ("Max (a) (100)", "a >= 101"),
        ("Less (a) (50)", "a >= 50"),
        ("Greater (a) (50)", "a >= 51"),
        ("GreaterOrEqual (50) (a)", "a >= 51"),
        ("Equal (a) (77)", "a >= 77"),
        ("Greater f(a) f(9.5)", "a >= 10"),
        ("Add ~[a] (b) | LessOrEqual $ (64)", "a + b >= 66"),
        ("Unsqueeze ~[a] {1} | Sub $ ~[a] | Abs $ | Greater $ (32)", "a >= 34"),
        ("Mod ~[a] (512)", "a >= 513"),
        ("Div ~[a] (512)", "a >= 513"),
        ("Slice f[a] {-1024} {9223372036854775807}", "a >= 1025"),
        ("Slice f[a] {0} {300}", "a >= 301"),
        ("Slice f[30] {0} {a}", "a >= 31"),
        ("Sub {0,128} {0,a} | Pad f[a] $", "a >= 129"),
        ("Trilu f[a,a] (-16)", "a >= 18"),
        ("Trilu<upper=0> f[a,a] (16)", "a >= 18"),
        ("OneHot ~[a] (10) f{0,1}", "a >= 11"),
        ("Cast<to=3> ~[a]", "a >= 129"),
        ("Cast<to=2> (a)", "a >= 256"),
        ("Cast<to=10> ~[a]", "a >= 2050"),
        ("Cast<to=16> ~[a]", "a >= 258"),
        ("Mul j(a) j(16000)", "a >= 134218"),
        ("Mul f(a) f(b)", "a * b >= 16777217"),
        (WINDOW, "a >= 41"),
        ("Attention@25<left_window_size=40> f[1,1,a,4] f[1,1,a,4] f[1,1,a,4]", "a >= 42"),
    ],
)
def test_the_edge_is_where_the_node_starts_to_behave_otherwise(line, expected):
    assert edges_of(line) == [expected]


@pytest.mark.parametrize(
    "line",
    [
        "Unsqueeze ~[a] {1} | Less $ ~[a]",
        "Slice f[a] {1} {9223372036854775807}",
        "Slice f[a] {0} {b-3}",
        "Cast<to=1> ~[a]",
        "Clip f[a] f(0) f(6)",
        "Slice f[30] {0} {a} | Add $ f[a]",
    ],
)
def test_what_changes_at_small_sizes_or_never_or_only_where_the_graph_raises_is_no_edge(line):
    assert edges_of(line) == []


def test_an_edge_is_given_once():
    assert edges_of("Min ~[a] (255) | Greater ~[a] (255)") == ["a >= 257"]
