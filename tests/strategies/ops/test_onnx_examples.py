"""A sample of what benchmarks/onnx_examples.py runs in full."""

from support.operator_cases import needs_current_runtime
from support.operator_examples import examples, judge

MODULES = "atanh convtranspose gather loop matmulinteger negativeloglikelihoodloss reduce_log_sum resize upsample"


@needs_current_runtime
def test_no_proof_is_false_and_no_ordinary_value_is_forbidden():
    verdicts = {each.name: judge(each) for each in examples(*MODULES.split())}
    odd = {name: verdict for name, verdict in verdicts.items() if ":" in verdict}
    # Written out, the loss divides by a sum of weights, and nothing says that they must not be zero.
    assert all(name.startswith("test_nllloss") and verdict.startswith("NaN") for name, verdict in odd.items()), odd
    assert {"test_atanh", "test_gather_0"} <= {name for name, verdict in verdicts.items() if verdict == "proved"}
    assert "skipped" not in {verdicts[f"test_{name}"] for name in ("loop11", "upsample_nearest", "nllloss_NCd1_weight")}
