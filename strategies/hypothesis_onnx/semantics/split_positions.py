"""Finds a position in a flattened picture that is split into its row and its column by a constant.

That is what tracing leaves of `index % width`, as where a detector decodes the peaks of a heat map. It is right only
while the rows have that length.
"""

from collections.abc import Mapping

import onnx

from hypothesis_onnx.analysis import Analysis, Tensor
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.ops import has_any_trait, has_trait, nodes_with
from hypothesis_onnx.shapes.conditions import Condition, equal
from hypothesis_onnx.shapes.sizes import Size, variables
from hypothesis_onnx.shapes.tensors import INDEX_TYPES


def sizes_that_fit_the_split(graph: Graph, analysis: Analysis) -> dict[Condition, str]:
    """Return the sizes at which such a constant fits the picture, each with the first node that divides by it."""
    tensors = analysis.paths[0].tensors
    splits = {node.output[0]: node for node in nodes_with(graph, "takes divisor") if _is_a_split(graph, tensors, node)}
    # A detector first takes a position modulo the area, to drop the class. That divisor is not the width.
    by_area = {_source(graph, node.input[0]) for node in splits.values()} & splits.keys()
    found: dict[Condition, str] = {}
    for result, node in splits.items():
        position = _source(graph, node.input[0])
        area = splits.get(position)
        sides = _sides(graph, tensors, _source(graph, area.input[0]) if area else position)
        if sides is None or result in by_area:
            continue
        rows, columns = sides
        width = _divisor(graph, node)
        found.setdefault(equal(columns, width), node.name)
        if area and _divisor(graph, area) % width == 0:
            found.setdefault(equal(rows, _divisor(graph, area) // width), area.name)
    return found


def _divisor(graph: Graph, node: onnx.NodeProto) -> int:
    """Return the whole number that a node divides by, or 0 if it has no such constant."""
    divisor = graph.constant(node.input[1])
    if divisor is None or divisor.size != 1 or not float(divisor.item()).is_integer():
        return 0
    return int(divisor.item())


def _is_a_split(graph: Graph, tensors: Mapping[str, Tensor], node: onnx.NodeProto) -> bool:
    """Whether a node gives a remainder or a whole quotient by a constant. A fraction only scales a position."""
    readers = [reader for reader, _ in graph.consumers.get(node.output[0], ())]
    results = [tensors.get(each.output[0], Tensor()) for each in (node, *readers)]
    is_whole = any(result.element_type in INDEX_TYPES for result in results)
    is_rounded = any(reader.op_type == "Floor" for reader in readers)
    return _divisor(graph, node) > 1 and (node.op_type == "Mod" or is_whole or is_rounded)


def _source(graph: Graph, value: str) -> str:
    """Follow a value back through the nodes that only give it another type or shape."""
    while (maker := graph.producer.get(value)) and has_any_trait(maker, "casts", "copies", "rearranges"):
        value = maker.input[0]
    return value


def _sides(graph: Graph, tensors: Mapping[str, Tensor], value: str) -> "tuple[Size, Size] | None":
    """If a value holds positions among the cells of a picture with dynamic sides, return those sides."""
    maker = graph.producer.get(value)
    if maker is None or not has_trait(maker, "ranks") or maker.output[-1] != value:
        return None
    given, made = (tensors.get(name, Tensor()).shape or () for name in (maker.input[0], value))
    ranked = [size for size in given if size not in made]
    # Walk back to where the picture still had its two sides.
    value = maker.input[0]
    while value in tensors:
        shape = tensors[value].shape or ()
        if len(shape) > 2 and all(map(variables, shape[-2:])) and shape[-2] * shape[-1] in ranked:
            return shape[-2], shape[-1]
        value = next(iter(graph.operands(value, by_value=True)), "")
    return None
