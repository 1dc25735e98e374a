"""An index over a model whose node and value names are unique (see naming.py)."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

Array = NDArray[Any]
# The If, Loop and Scan nodes around a node, outermost first, each with the attribute that holds the subgraph.
Scope = tuple[tuple[str, str], ...]

# Constants up to this many elements steer the graph (sizes, axes, thresholds); larger ones are weights.
SMALL_CONSTANT = 16
# The table of operators is built on this module, so the few facts that indexing a graph needs are stated here.
# These read their operand's shape, and none of its values.
SHAPE_READERS = ("Shape", "Size")
# Their result is their first operand's buffer.
VIEWS = frozenset({"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten"})
_KEEPS_VALUES = VIEWS | {"Cast", "CastLike"}
# Of the standard operators, only these have a graph for an attribute.
HOLDS_GRAPHS = frozenset({"If", "Loop", "Scan", "SequenceMap"})


def subgraphs(node: onnx.NodeProto) -> list[tuple[str, onnx.GraphProto]]:
    """Return the graphs that a node holds, each with the name of its attribute."""
    if not node.domain and node.op_type not in HOLDS_GRAPHS:  # every walk asks, and attributes are slow to read
        return []
    return [(held.name, held.g) for held in node.attribute if held.HasField("g")]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph and its subgraphs, at any depth."""
    yield graph
    for node in graph.node:
        for _, inner in subgraphs(node):
            yield from graphs_in(inner)


def bodies_in(model: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """All that holds nodes: the graph, the functions, and the subgraphs of either."""
    yield from graphs_in(model.graph)
    for function in model.functions:
        yield function
        yield from (graph for node in function.node for _, held in subgraphs(node) for graph in graphs_in(held))


def reads(node: onnx.NodeProto) -> list[str]:
    """The values that a node uses, with everything that its subgraphs use."""
    names = [name for name in node.input if name]
    for _, inner in subgraphs(node):
        names += [name for child in inner.node for name in reads(child)]
        names += [output.name for output in inner.output]
    return names


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    for held in node.attribute:
        if held.name == name and held.type:
            return onnx.helper.get_attribute_value(held)
    return default


def int_attribute(node: onnx.NodeProto, name: str, default: int = 0) -> int:
    """Return an integer attribute, or the default if it is missing or, in an unchecked model, of another type."""
    return value if isinstance(value := attribute(node, name), int) else default


def constant_tensor(node: onnx.NodeProto) -> onnx.TensorProto | None:
    """Return the tensor that a Constant node holds. None for other nodes, and for a form that is not read here."""
    if node.op_type != "Constant" or not node.attribute or not node.output:
        return None
    held = node.attribute[0]
    if held.HasField("t"):
        tensor: onnx.TensorProto = held.t
        return tensor
    dtype = {"value_int": "int64", "value_ints": "int64", "value_float": "float32", "value_floats": "float32"}
    if held.name not in dtype or not held.type:
        return None
    try:
        return numpy_helper.from_array(np.array(attribute(node, held.name), dtype[held.name]))
    except (ValueError, TypeError):
        return None


def reachable(starts: Iterable[str], onward: Callable[[str], Iterable[str]]) -> set[str]:
    """Return the starts, and all that is reached from them by applying `onward` again and again."""
    reached = set(starts)
    pending = list(reached)
    while pending:
        for name in onward(pending.pop()):
            if name not in reached:
                reached.add(name)
                pending.append(name)
    return reached


class Graph:
    """Looks up a model's nodes, weights, producers and consumers by name, with those of all subgraphs."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes: dict[str, onnx.NodeProto] = {}
        self.scope: dict[str, Scope] = {}
        self.producer: dict[str, onnx.NodeProto] = {}
        self.consumers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self.tensors: dict[str, onnx.TensorProto] = {}
        # Values that cross into or out of a subgraph under another name.
        self.aliases: dict[str, list[str]] = defaultdict(list)
        # The width of each input that is a table with a fixed number of columns.
        self.columns: dict[str, int] = {
            value.name: dims[1].dim_value
            for value in model.graph.input
            if len(dims := value.type.tensor_type.shape.dim) == 2 and dims[1].dim_value > 0
        }
        self._copy_of: dict[str, str] = {}
        self._index(model.graph, ())
        self.ops = {node.op_type for node in self.nodes.values()}

    def _index(self, graph: onnx.GraphProto, scope: Scope) -> None:
        """Enter a graph's weights and nodes in the lookups, with those of each node's subgraphs."""
        self.tensors.update((tensor.name, tensor) for tensor in graph.initializer)
        for node in graph.node:
            self.nodes[node.name], self.scope[node.name] = node, scope
            self.producer.update((name, node) for name in node.output if name)
            for position, name in enumerate(node.input):
                self.consumers[name].append((node, position))
            if node.op_type in _KEEPS_VALUES and node.input and node.output:
                self._copy_of[node.output[0]] = self._copy_of.get(node.input[0], node.input[0])
            if (tensor := constant_tensor(node)) is not None:
                self.tensors[node.output[0]] = tensor
            for held, inner in subgraphs(node):
                self._index(inner, (*scope, (node.name, held)))
                # A Loop's states come after its trip count and condition, and its body returns a condition first.
                first_input, first_output = (2, 1) if node.op_type == "Loop" else (0, 0)
                for outer, declared in zip(node.input[first_input:], inner.input[first_input:], strict=False):
                    self.aliases[outer].append(declared.name)
                for declared, outer in zip(inner.output[first_output:], node.output, strict=False):
                    self.aliases[declared.name].append(outer)

    def constant(self, name: str) -> Array | None:
        """The flattened numbers of a small constant, seen through casts and reshapes."""
        tensor = self.tensors.get(self._copy_of.get(name, name))
        if tensor is None or math.prod(tensor.dims) > SMALL_CONSTANT or tensor.external_data:
            return None
        try:
            values = numpy_helper.to_array(tensor).ravel()
        except (ValueError, TypeError, KeyError):
            return None
        return values if values.dtype.kind in "biuf" else None

    def scalar(self, name: str) -> float | None:
        values = self.constant(name)
        return values[0].item() if values is not None and values.size == 1 else None

    def ancestors(self, values: Iterable[str], by_value: bool = False) -> set[str]:
        """These values, and all that they are computed from. `by_value` leaves out what gives only its shape."""
        return reachable(values, lambda name: self.operands(name, by_value))

    def operands(self, value: str, by_value: bool = False) -> Sequence[str]:
        """One step of `ancestors`."""
        return () if by_value and self._is_shape(value) else self._sources.get(value, ())

    @cached_property
    def _sources(self) -> dict[str, list[str]]:
        return {name: reads(node) for name, node in self.producer.items()}

    def descendants(self, values: Iterable[str], by_value: bool = False) -> set[str]:
        """These values, and all that is computed from them. `by_value` leaves out what takes only their shapes."""

        def onward(name: str) -> list[str]:
            made = (value for node, _ in self.consumers.get(name, ()) for value in node.output if value)
            return [*self.aliases.get(name, ()), *(value for value in made if not (by_value and self._is_shape(value)))]

        return reachable(values, onward)

    def _is_shape(self, value: str) -> bool:
        return value in self.producer and self.producer[value].op_type in SHAPE_READERS

    def outermost(self, name: str) -> onnx.NodeProto:
        """The node itself, or the top-level node whose subgraph holds it."""
        scope = self.scope[name]
        return self.nodes[scope[0][0] if scope else name]

    def describe(self, name: str) -> str:
        return f"{self.nodes[name].op_type} {name!r}"
