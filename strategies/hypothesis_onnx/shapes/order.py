"""The order in which ONNX Runtime runs a graph's nodes, which decides which of several faults shows."""

import onnx

from hypothesis_onnx.model.graph import constant_tensor, reads


class Orders:
    """Remembers each graph's order. It keeps the graph too, so that its id is not used again."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[onnx.GraphProto, list[onnx.NodeProto]]] = {}

    def __call__(self, graph: onnx.GraphProto) -> list[onnx.NodeProto]:
        if id(graph) not in self._known:
            self._known[id(graph)] = graph, execution_order(graph)
        return self._known[id(graph)][1]


def execution_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes depth first from the last node that feeds no other, the latest producer first."""
    nodes = [node for node in graph.node if node.op_type != "Constant" or constant_tensor(node) is None]
    made_at = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = []
    for node in nodes:
        producers = {made_at[name] for name in reads(node) if name in made_at}
        needs.append(sorted(producers))
    needed = {index for earlier in needs for index in earlier}
    # A node is met twice: first to queue its producers, and then, when they are done, to take its place.
    pending = [(index, False) for index in range(len(nodes)) if index not in needed]
    order, seen = [], set()
    while pending:
        index, is_ready = pending.pop()
        if is_ready:
            order.append(nodes[index])
        elif index not in seen:
            seen.add(index)
            pending += [(index, True), *((earlier, False) for earlier in needs[index])]
    return order
