"""Finds a position in a flattened picture that is split into its row and its column by a constant.

That is what tracing leaves of `index % width`, as where a detector decodes the peaks of a heat map. It is right only
while the rows have that length.
"""

from collections.abc import Mapping

from hypothesis_onnx.analysis import Analysis, Tensor
from hypothesis_onnx.model.graph import Graph, int_attribute
from hypothesis_onnx.ops import has_any_trait, nodes_with
from hypothesis_onnx.shapes.conditions import Condition, equal
from hypothesis_onnx.shapes.sizes import Size, variables

# The operators that give positions along an axis: which output has them, and which axis they take by default.
_POSITIONS = {"TopK": (1, -1), "ArgMax": (0, 0), "ArgMin": (0, 0)}


def constant_row_lengths(graph: Graph, analysis: Analysis) -> dict[Condition, str]:
    """Return the sizes at which the rows are as long as such a constant, each with the first node that has it."""
    tensors = analysis.paths[0].tensors
    found: dict[Condition, str] = {}
    for node in nodes_with(graph, "takes divisor"):
        divisor = graph.constant(node.input[1])
        if divisor is None or divisor.size != 1 or not divisor.item() > 1 or divisor.item() % 1:
            continue
        row_length = _row_length(graph, tensors, node.input[0])
        if row_length is not None:
            found.setdefault(equal(row_length, int(divisor.item())), node.name)
    return found


def _row_length(graph: Graph, tensors: Mapping[str, Tensor], value: str) -> "Size | None":
    """If a value holds positions among the cells of a picture with dynamic sides, return the length of its rows."""
    maker = graph.producer.get(value)
    while maker and has_any_trait(maker, "casts", "copies", "rearranges"):
        value = maker.input[0]
        maker = graph.producer.get(value)
    if maker is None or maker.op_type not in _POSITIONS:
        return None
    output, default_axis = _POSITIONS[maker.op_type]
    flat = tensors.get(maker.input[0], Tensor()).shape
    if maker.output[output] != value or not flat:
        return None
    cells = flat[int_attribute(maker, "axis", default_axis)]
    # Walk back to where the picture still had its two sides.
    value = maker.input[0]
    while value in tensors:
        shape = tensors[value].shape or ()
        if len(shape) > 2 and all(map(variables, shape[-2:])) and shape[-2] * shape[-1] == cells:
            return shape[-1]
        value = next(iter(graph.operands(value, by_value=True)), "")
    return None
