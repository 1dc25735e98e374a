"""Finds where an output gets the batch on two axes, and whether that looks meant.

A table of pairs is made by a matrix product, or by turning one operand so that it broadcasts against the other. The
same shape comes by accident from code that was only ever run on one sample: `conv2d(x, filters_of_each_sample)`,
`hidden[:, lengths - 1]`, or a column of [batch, 1] added to a vector of [batch].
"""

import onnx

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.axes import AxisFlow, Fate
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph, reads
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.semantics.values import Pairing, PairingKind
from hypothesis_onnx.shapes.sizes import variable


def find_pairings(graph: Graph, space: Space, analysis: Analysis, dim: str, flow: AxisFlow) -> list[Pairing]:
    """Return the nodes that seem to pair each sample with every other by accident, where that reaches an output."""
    # The axis analysis gives no fate to what it could not follow, so the shapes decide.
    outputs = [name for name, fate in flow.outputs.items() if fate in (Fate.TWICE, Fate.UNKNOWN)]

    def batch_axes(value: str) -> list[int]:
        shapes = {path.tensors[value].shape for path in analysis.paths if value in path.tensors}
        shape = (shapes.pop() or ()) if len(shapes) == 1 else ()
        return [axis for axis, size in enumerate(shape) if space.free(size) == variable(dim)]

    pairings: dict[str, Pairing] = {}
    for output in outputs:
        if len(batch_axes(output)) != 2:
            continue
        doubled = {value for value in graph.ancestors([output], by_value=True) if len(batch_axes(value)) == 2}
        if not doubled <= graph.producer.keys():  # the caller gives a table of pairs
            continue
        makers = [node for node in graph.nodes.values() if doubled.intersection(node.output)]
        firsts = [node for node in makers if doubled.isdisjoint(reads(node))]
        kinds = [_accident_at(graph, node) for node in firsts]
        if kinds and kinds[0] and all(kinds):
            pairing = pairings.setdefault(firsts[0].name, Pairing(firsts[0].name, kinds[0], {}))
            pairing.axes.update((value, batch_axes(value)[0]) for value in doubled)
    return list(pairings.values())


def _accident_at(graph: Graph, node: onnx.NodeProto) -> PairingKind | None:
    """Return how a node pairs the samples, or None if it does so as a table of pairs is made."""
    if has_trait(node, "convolves"):
        return "filters"
    if node.op_type == "Gather":
        return "indices"
    makers = [graph.producer[name] for name in node.input if name in graph.producer]
    is_turned = any(has_trait(maker, "rearranges") and maker.op_type != "Squeeze" for maker in makers)
    return "broadcast" if has_trait(node, "broadcasts") and not is_turned else None
