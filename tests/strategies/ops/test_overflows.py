"""Size arithmetic that outgrows its type is a limit of the formula, but only where a node raises because of it."""

import pytest

from hypothesis_onnx.shapes.solver import solve
from support.operator_cases import Case, analysed, assert_agrees, needs_current_runtime

pytestmark = needs_current_runtime

# Each computes a length in a roundabout way, and then adds that many zeros to the input.
FILL = "Cast<to=7> $ | ConstantOfShape $ | Add $ f[a]"


@pytest.mark.parametrize(
    ("arithmetic", "last"),
    [
        ("Mul j{a} j{20000} | Div $ j{20000}", 107_374),
        ("Mul j{a} j{20000} | Div $ j{10} | Div $ j{20} | Div $ j{100}", 107_374),
        ("Mul j{a} j{a} | Div $ j{a}", 46_340),
        ("Pow {a} {4} | Div $ {a} | Div $ {a} | Div $ {a}", 9_742),
        ("ReduceProd {a,a,a} | Div $ {a} | Div $ {a}", 208_064),
        ("Mul f{a} f{a} | Cast<to=7> $ | Div $ {a}", 4_096),
    ],
)
def test_the_formula_ends_just_before_the_first_size_that_raises(arithmetic, last):
    case = Case(f"{arithmetic} | {FILL}")
    analysis = assert_agrees(case.model, [{"a": size} for size in (1, 9, last, last + 1)], case.feed)
    assert str(analysis.formula) == f"a <= {last}"
    (guard,) = (guard for guard in analysis.guards if guard.is_overflow)
    assert solve(analysis.fails_at(guard)) == {"a": last + 1}
    assert analysis.predict({"a": last + 1}) == ("fails", guard)


def test_a_limit_on_two_dims_is_that_of_the_type_and_nothing_is_claimed_where_the_number_happens_to_be_right():
    area = "Mul f{a} f{b} | Cast<to=7> $ | Reshape u[a,b] $"
    case = Case(area)
    analysis = assert_agrees(case.model, [{"a": 4096, "b": 4096}, {"a": 4097, "b": 4097}], case.feed)
    assert str(analysis.formula) == "a * b <= 16777216"
    assert solve(analysis.fails_at(analysis.guards[-1])) == {"a": 4097, "b": 4097}
    assert analysis.predict({"a": 4096, "b": 4098}).outcome == "unknown"


@pytest.mark.parametrize(
    "line",
    [
        "Mul f{a} f{b} | Div f[a,b] $",
        "Mul j{a} j{20000} | Cast<to=1> $ | Mul f[a] $",
        "Mul j{a} j{b} | Cast<to=7> $ | Reshape f[a,b] $",
        "Mul f{a} f{0.5} | Ceil $ | Cast<to=7> $ | Slice f[a] {0} $",
        "Resize f[1,1,a] _ f{1,1,1.25}",
    ],
)
def test_an_overflow_that_decides_no_size_or_needs_billions_of_elements_is_no_limit(line):
    analysis = analysed(Case(line).model)
    assert analysis.is_proved
    assert str(analysis.formula) == "True"


def test_a_far_size_at_which_a_float_rounds_wrongly_is_found_though_no_formula_states_it():
    frames = "Div f{a} f{48000} | Mul $ f{100} | Cast<to=7> $ | ConstantOfShape $"
    case = Case(f"{frames} | AveragePool<kernel_shape=[480],strides=[480]> f[1,1,a] | Add $ $$")
    analysis = assert_agrees(case.model, [{"a": 25_439}, {"a": 25_440}], case.feed, is_proved=False)
    assert solve(analysis.fails_at(analysis.guards[-1])) == {"a": 25_440}
    assert "a >= 25440" in [str(edge.condition) for edge in analysis.edges]
