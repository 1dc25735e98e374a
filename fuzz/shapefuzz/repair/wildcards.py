"""A Reshape to two -1s does not load. The first is read as a batch of 1 that someone overwrote."""

from copy import deepcopy

import numpy as np
import onnx
from onnx import numpy_helper

from hypothesis_onnx.analysis import analyse
from hypothesis_onnx.model.graph import Graph, graphs_in
from hypothesis_onnx.shapes.conditions import FALSE
from shapefuzz.core.repairs import Doubt, Edit, Remark
from shapefuzz.model.variant import Variant

# Each other reading costs one analysis. Those that are not tried stay in doubt.
_MOST_READINGS = 48


def with_one_wildcard(variant: Variant) -> tuple[Variant, list[Remark]]:
    graph = variant.graph
    targets = {
        node.name: target.tolist()
        for node in graph.nodes.values()
        if node.op_type == "Reshape" and node.input[1:] and (target := graph.constant(node.input[1])) is not None
        if np.count_nonzero(target == -1) == 2
    }
    if not targets:
        return variant, []
    ones = {name: _written_out(target, 1) for name, target in targets.items()}
    mended = variant.edited(_with_targets(variant.model, ones))
    remarks = [Remark(Edit.NUMBERS, name, (str(targets[name]), str(ones[name]))) for name in targets]
    doubted = _open_to_other_readings(mended, targets)
    return mended, remarks + [Remark(Doubt.WILDCARDS, name, (str(targets[name]),)) for name in doubted]


def _written_out(target: list[int], size: int) -> list[int]:
    return [size if axis == target.index(-1) else old for axis, old in enumerate(target)]


def _open_to_other_readings(mended: Variant, targets: dict[str, list[int]]) -> list[str]:
    """The nodes whose first -1 could be another size, for all that the later nodes demand."""
    ones = {axis: 1 for port in mended.inputs for axis, _ in port.dynamic_axes() if axis.position == 0}
    tensors = analyse(mended.graph, mended.inputs, ones).paths[0].tensors
    allowance = iter(range(_MOST_READINGS))

    def may_run(name: str, size: int) -> bool:
        if next(allowance, None) is None:
            return True
        model = _with_targets(mended.model, {name: _written_out(targets[name], size)})
        return analyse(Graph(model), mended.inputs, ones).formula != FALSE

    def is_open(name: str) -> bool:
        result = tensors.get(mended.graph.nodes[name].output[0])
        rest = result.shape[_written_out(targets[name], 1).index(-1)] if result and result.shape else None
        return not isinstance(rest, int) or any(may_run(name, n) for n in range(2, rest + 1) if rest % n == 0)

    return list(filter(is_open, targets))


def _with_targets(original: onnx.ModelProto, targets: dict[str, list[int]]) -> onnx.ModelProto:
    model = deepcopy(original)
    for node in (node for graph in graphs_in(model.graph) for node in graph.node if node.name in targets):
        node.input[1] += f"/{node.name}/fix"
        model.graph.initializer.append(numpy_helper.from_array(np.array(targets[node.name], np.int64), node.input[1]))
    return model
