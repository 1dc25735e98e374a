import re

import pytest

from hypothesis_onnx import InputError, from_model
from hypothesis_onnx.inputs.sizes import SizeSet
from support.building import build_from_parts
from support.spaces import draw, space_of, ties_of

MODEL = build_from_parts(
    'float[batch, past, 2] a, int8[batch, new] ids, float[batch, total] "m:0", float[?, "4*h"] b, string s',
    "y = Identity(a)",
)


@pytest.mark.parametrize(
    ("dims", "holds"),
    [
        ({"batch": "2..5"}, lambda a, ids, m, b: 2 <= a[0] == ids[0] <= 5),
        ({"batch": 3}, lambda a, ids, m, b: a[0] == 3),
        ({"a:-2": "1,8"}, lambda a, ids, m, b: a[1] in (1, 8)),
        ({"new": "32..128:32"}, lambda a, ids, m, b: ids[1] in (32, 64, 96, 128)),
        ({"4*h": "5..13"}, lambda a, ids, m, b: b[1] in (8, 12)),
        ({"total": "past+new"}, lambda a, ids, m, b: m[1] == a[1] + ids[1]),
        ({"m:0:1": "a:1 + ids:-1"}, lambda a, ids, m, b: m[1] == a[1] + ids[1]),
        ({"b:0": "2*m:0:1"}, lambda a, ids, m, b: b[0] == 2 * m[1]),
        ({"total": "4*h"}, lambda a, ids, m, b: m[1] == b[1]),
        ({"ids:0": "a:0 + 1"}, lambda a, ids, m, b: ids[0] == a[0] + 1 == m[0] + 1),
        ({"total": "past - 2"}, lambda a, ids, m, b: m[1] == a[1] - 2),
        ({"total": "ceil(past / 2)"}, lambda a, ids, m, b: m[1] == (a[1] + 1) // 2),
        ({"total": "past + new", "m:0:1": "..9"}, lambda a, ids, m, b: m[1] == a[1] + ids[1] <= 9),
        ({"past": "1..9", "new": "past", "ids:1": "5.."}, lambda a, ids, m, b: 5 <= ids[1] == a[1] <= 9),
        ({"new": "past", "ids:1": "5..", "past": "1..9"}, lambda a, ids, m, b: 5 <= ids[1] == a[1] <= 9),
    ],
)
def test_dims_are_obeyed(dims, holds):
    feeds = draw(MODEL, 12, dims=dims)
    assert feeds
    assert all(holds(*(feed[name].shape for name in ("a", "ids", "m:0", "b"))) for feed in feeds)


def test_a_stated_formula_outranks_the_graph():
    model = build_from_parts("float[p] a, float[q] b", "y = Add(a, b)")
    assert ties_of(space_of(model, dims={"q": "2*p"})) == {"q": "2 * p"}


def test_a_stated_zero_is_ordinary():
    inferred, stated = space_of(MODEL), space_of(MODEL, dims={"batch": "0..4"})
    assert inferred.unusual_input(inferred.recipe({"batch": 0, "4*h": 4}))
    assert not stated.unusual_input(stated.recipe({"batch": 0, "4*h": 4}))


@pytest.mark.parametrize(
    ("name", "spec", "allowed"),
    [("ids", "3..5", {3, 4, 5}), ("ids", "-7,9", {-7, 9}), ("a", 0.25, {0.25}), ("s", "yes,no", {"yes", "no"})],
)
def test_values_are_obeyed(name, spec, allowed):
    feeds = draw(MODEL, values={name: spec}, min_dim=1)
    assert {value for feed in feeds for value in feed[name].ravel().tolist()} == allowed


def test_bfloat16_keeps_a_large_value():
    assert draw(build_from_parts("bfloat16 x", "y = Identity(x)"), 1, values={"x": 1024})[0]["x"] == 1024


@pytest.mark.parametrize(
    ("option", "specs", "message"),
    [
        ("dims", {"bach": "1"}, "Did you mean 'batch'?"),
        ("dims", {"total": "pats+new"}, "Did you mean 'past'?"),
        ("dims", {"a:2": "1"}, "--relax a:2"),
        ("dims", {"total": "a:2 + 1"}, "a:2 has a fixed size"),
        ("dims", {"batch": "9..2"}, "write 2..9"),
        ("dims", {"batch": "1..9:0"}, "the step must be"),
        ("dims", {"batch": "1-9"}, "is no range of sizes"),
        ("dims", {"batch": "print(new)"}, "is no range of sizes"),
        ("dims", {"batch": "2 ** new"}, "is no range of sizes"),
        ("dims", {"past": "new", "new": "past+1"}, "by itself"),
        ("dims", {"past": "5..", "total": "past+new", "m:0:1": "1..4"}, "total=1..4 contradicts total = past + new"),
        ("dims", {"past": "1..4", "new": "past", "ids:1": "8"}, "new=8 contradicts"),
        ("dims", {"past": "1..4", "total": "past-9"}, "and past=1..4"),
        ("values", {"idz": "1"}, "Did you mean 'ids'?"),
        ("values", {"ids": "0..300"}, "300 does not fit int8"),
        ("values", {"ids": "0.5"}, "0.5 does not fit int8"),
        ("values", {"ids": "5..1"}, "runs backwards"),
        ("values", {"a": "nan"}, "nan does not fit"),
        ("values", {"a": "fast"}, "'fast' is not a number"),
    ],
)
def test_bad_overrides_say_what_is_wrong(option, specs, message):
    with pytest.raises(InputError, match=re.escape(message)):
        from_model(MODEL, **{option: specs})


def test_stated_ranges_that_the_graph_ties_must_overlap():
    with pytest.raises(InputError, match=r"contradicts .*they meet at 'Add"):
        from_model(build_from_parts("float[p] a, float[q] b", "y = Add(a, b)"), dims={"p": "2..4", "q": "8..9"})


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ("3..", "1..50", "3..50"),
        ("40..", "32..1000:32", "64..992:32"),
        ("4..:4", "3..:3", "12..:12"),
        ("1..9", "1,8,16", "1,8"),
        ("1..:2", "2..:2", "None"),
    ],
)
def test_the_sizes_that_two_sets_share(first, second, shared):
    assert str(SizeSet.parse(first).intersection(SizeSet.parse(second))) == shared
