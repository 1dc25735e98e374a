"""All that is known of each operator: the sizes that it gives and demands, and the values that it takes."""

from hypothesis_onnx.ops import (  # noqa: F401  (importing them fills the table)
    classical,
    control,
    convolutions,
    elementwise,
    fused,
    indexing,
    layers,
    layout,
    logic,
    pools,
    reductions,
    resampling,
    sequences,
    slicing,
    spectra,
)
from hypothesis_onnx.ops.table import (
    CHECKED_RELEASE,
    Trait,
    carried_output,
    has_any_trait,
    has_trait,
    names_with,
    nodes_with,
    operator_of,
    rule_for,
)

__all__ = [
    "CHECKED_RELEASE",
    "Trait",
    "carried_output",
    "has_any_trait",
    "has_trait",
    "names_with",
    "nodes_with",
    "operator_of",
    "rule_for",
]
