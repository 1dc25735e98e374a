"""Nodes that their rule must not prove, since the kernel limits them in ways that the rule does not follow."""

import pytest

from hypothesis_onnx.analysis import Reason
from support.operator_cases import Case, analysed, attempt, needs_current_runtime
from support.spaces import runner

CACHE = "f[1,1,4,16] f[1,1,4,16]"
GROUPED = "ms.GroupQueryAttention<num_heads=1,kv_num_heads=1"


@pytest.mark.parametrize(
    "line",
    [
        "MatMulInteger u[2,4] u[4,a] u[] u[5]",
        "QLinearMatMul@21 u[2,4] f[] u[] u[4,a] f[5] u[5] f[] u[]",
        "ms.MatMulIntegerToFloat u[a,4] u[4,2] f[5,1] f[]",
        "ms.MatMulIntegerToFloat u[2,4] u[4,a] f[] f[] _ _ f[5]",
        "ms.DynamicQuantizeMatMul f[2,4] u[4,a] f[5] u[5]",
        "ms.QGemm u[2,4] f[] u[] u[4,a] f[5] u[5]",
        "QLinearConv u[1,1,6] f[] u[] u[a,1,2] f[] u[] f[] u[] j[5]",
        "ConvInteger u[1,1,6] u[a,1,2] u[] u[5]",
    ],
)
def test_scales_for_each_column_of_an_operand_that_varies_leave_nothing_predicted(line):
    assert analysed(Case(line).model).predict({"a": 3}).outcome == "unknown"


def test_scales_for_each_column_of_a_weight_keep_the_proof():
    assert analysed(Case("ms.MatMulIntegerToFloat u[a,4] u[4,5] f[] f[5] u[] u[5] f[5]").model).is_proved


@needs_current_runtime
@pytest.mark.parametrize(
    "line",
    [
        'Resize<mode="cubic"> u[1,1,a,2] _ _ {1,1,5,5}',
        'Einsum<equation="Xy,yZ"> f[a,2] f[2,3]',
        'Einsum<equation="...k,...k->"> f[a,2] f[a,2]',
        f"Attention f[1,1,a,16] f[1,1,a,16] f[1,1,a,16] _ {CACHE}",
        "Attention f[1,1,a,16] f[1,1,a,16] f[1,1,a,16] _ f[1,1,4,16] :3",
        "ms.Attention<num_heads=1> f[1,a,2] f[2,6] f[6] _ f[2,1,1,4,2]",
        "ms.Attention<num_heads=1> f[1,a,2] f[2,6] f[6] _ f[2,1,1,4,2] f[1,1,a,7] :2",
        "ms.Attention<num_heads=1,do_rotary=1> f[1,a,2] f[2,96] f[96]",
        "ms.Attention<num_heads=1,past_present_share_buffer=1> f[1,a,2] f[2,6] f[6] _ f[2,1,1,4,2] :2",
        "ms.MultiHeadAttention<num_heads=1> f[1,a,16] f[1,a,16] f[1,a,16] _ _ _ f[1,1,4,16] :3",
        f"{GROUPED},do_rotary=1> f[1,a,48] _ _ _ _ j{{2}} j(3) :3",
        f"{GROUPED},local_window_size=8,sliding_window_cache=1> f[1,a,48] _ _ {CACHE} j{{2}} j(3) :3",
    ],
)
def test_a_form_that_the_kernel_refuses_is_not_proved_to_run(line):
    case = Case(line)
    assert attempt(runner(case.model, is_optimised=False), case.feed({"a": 3})) is None
    assert [spot.reason for spot in analysed(case.model).blind_spots] == [Reason.RULE_FAILED]


def test_a_fused_operator_with_an_attribute_that_its_rule_does_not_list_is_not_proved():
    (spot,) = analysed(Case("ms.QuickGelu<invented=1> f[a]").model).blind_spots
    assert "invented" in spot.error


def test_an_attribute_that_is_switched_off_keeps_the_proof():
    assert analysed(Case(f"{GROUPED},sliding_window_cache=0> f[1,a,48] _ _ _ _ j{{0}} j(a) :3").model).is_proved


@pytest.mark.parametrize(("channels", "formula"), [(16, "a >= 2"), (3, "True")])
def test_a_pool_that_the_optimiser_gives_a_kernel_for_blocks_of_channels_needs_a_row(channels, formula):
    analysis = analysed(Case(f"MaxPool<kernel_shape=[2,1]> f[1,{channels},a,4]").model)
    assert str(analysis.formula) == formula
    assert analysis.predict({"a": 1}).outcome == ("unknown" if channels == 16 else "runs")


@needs_current_runtime
@pytest.mark.parametrize(
    "line",
    [
        "ms.QLinearGlobalAveragePool<channels_last=0> u[1,1,a] f(0.5) u(0) f(0.5) u(0)",
        "DequantizeLinear u[1,1,a] f(0.5) u(0) | GlobalAveragePool $ | QuantizeLinear $ f(0.5) u(0)",
    ],
)
def test_a_quantised_global_pool_has_a_largest_picture(line):
    case = Case(line.replace("u[1,1,a]", "u[1,1,a,b]"))
    formula, run = analysed(case.model).formula, runner(case.model)
    for point in ({"a": 4095, "b": 4097}, {"a": 4096, "b": 4096}):
        assert formula.holds(point) == (attempt(run, case.feed(point)) is not None)
    assert str(formula) == "a * b <= 16777215"
