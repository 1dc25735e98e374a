"""All that is known of each operator: the sizes that it gives and demands, and the values that it takes."""

from hypothesis_onnx.ops import (  # noqa: F401  (importing them fills the table)
    classical,
    control,
    elementwise,
    fused,
    indexing,
    layers,
    layout,
    reductions,
    sequences,
    windows,
)
from hypothesis_onnx.ops.table import names_with, operator_of, rule_for

__all__ = ["BROADCASTING", "COMPARISONS", "names_with", "operator_of", "rule_for"]

BROADCASTING, COMPARISONS = names_with("broadcasts"), names_with("compares")
