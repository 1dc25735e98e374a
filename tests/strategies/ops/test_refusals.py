"""A broken guard says why its node refuses, in the numbers of the run."""

import pytest

from hypothesis_onnx.shapes import refusals
from support.operator_cases import Case, analysed


@pytest.mark.parametrize(
    ("line", "size", "expected"),
    [
        ("Conv<dilations=[2]> f[1,1,a] f[1,1,3]", 4, refusals.WindowTooLarge((1, 1, 4), (5,), (0,))),
        ("MaxPool<kernel_shape=[4]> f[1,1,a]", 2, refusals.WindowTooLarge((1, 1, 2), (4,), (0,))),
        ("Conv f[1,a,4] f[1,3,2]", 2, refusals.WrongWidth(2, 3)),
        ("MatMul f[2,a] f[4,3]", 5, refusals.WrongWidth(5, 4)),
        ("TopK f[a] {5} :2", 3, refusals.FewerThanK(5, 3)),
        ("Split f[a] {2,3} :2", 6, refusals.PartsMisfit((2, 3), 0, (6,))),
        ("SpaceToDepth<blocksize=2> f[1,1,4,a]", 3, refusals.NotDivisible(3, 2)),
        ("Add f[2,a] f[4]", 3, refusals.NoBroadcast(((2, 3), (4,)))),
        ("Concat<axis=0> f[1,a] f[1,4]", 3, refusals.SidesDiffer(((1, 3), (1, 4)), 0)),
        ("Reshape f[a] {-1,4}", 6, refusals.WrongCount((6,), (-1, 4))),
        ("Squeeze f[a,2] {0}", 3, refusals.SqueezesLongAxis((3, 2), (0,))),
        ('Pad<mode="reflect"> f[a] {4,0}', 3, refusals.ReflectsTooMuch((3,), (4, 0))),
        ("Gather f[8] ~[a]", 9, refusals.IndexOutside(-8, 7)),
        ("ConstantOfShape {a-3}", 2, refusals.NegativeSize((-1,))),
        ("Div {6} {a-2}", 2, refusals.DivisionByZero(0)),
        ("RNN<hidden_size=2> f[3,a,1] f[1,2,1] f[1,2,2] _ _ f[1,1,2]", 4, refusals.WrongState((1, 1, 2), (1, 4, 2))),
        ("ScatterElements f[4] i[2] f[a]", 3, refusals.WrongShape((3,), (2,))),
    ],
)
def test_the_refusal_has_the_facts(line, size, expected):
    guard = analysed(Case(line).model).predict({"a": size}).guard
    assert guard.refusal_at({"a": size}) == expected


def test_a_guard_that_joins_several_demands_gives_the_reason_of_the_one_that_is_broken():
    (guard,) = analysed(Case("SpaceToDepth<blocksize=2> f[1,1,a,b]").model).guards
    assert guard.refusal_at({"a": 3, "b": 5}) == refusals.NotDivisible(3, 2)
    assert guard.refusal_at({"a": 4, "b": 5}) == refusals.NotDivisible(5, 2)
    assert guard.refusal_at({"a": 4, "b": 4}) is None


def test_an_overflow_names_the_node_that_computes_the_number():
    case = Case("Mul j{a} j{20000} | Div $ j{20000} | Cast<to=7> $ | Reshape f[a] $")
    refusal = analysed(case.model).predict({"a": 107_375}).guard.refusal_at({"a": 107_375})
    assert refusal.source.startswith("Mul")
    assert (refusal.type_name, refusal.number, refusal.limit) == ("int32", 2_147_500_000, 2**31 - 1)
