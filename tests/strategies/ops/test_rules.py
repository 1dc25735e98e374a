import pytest

from hypothesis_onnx.ops.table import OPERATORS
from support.operator_cases import CASES, Case, assert_agrees, needs_current_runtime

# They take subgraphs or maps, which a line cannot spell, and have their tests in shapes/test_interpreter.py.
TESTED_ELSEWHERE = {("", "If"), ("", "Loop"), ("", "Scan"), ("ai.onnx.ml", "DictVectorizer")}


@needs_current_runtime
@pytest.mark.parametrize("line", CASES, ids=lambda line: line[:60])
def test_a_rule_agrees_with_the_runtime_at_all_small_sizes(line):
    case = Case(line)
    assert_agrees(case.model, case.points(), case.feed, is_proved=not line.startswith("?"))


def test_every_operator_has_a_case():
    tested = {(node.domain, node.op_type) for line in CASES for node in Case(line).nodes}
    with_rules = {name for name, operator in OPERATORS.items() if operator.rules}
    assert with_rules - tested == TESTED_ELSEWHERE
