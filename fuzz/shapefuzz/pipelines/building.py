"""Builds a joined graph, call by call."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hypothesis_onnx.model.graph import graphs_in
from hypothesis_onnx.model.signature import Declared, Port, fed_ports
from shapefuzz.core.pipelines import CallerNode, Duty
from shapefuzz.pipelines.layout import Layout, call_label, joined_name, output_name

# As the end of a slice, it means the end of the axis.
END = 2**63 - 1


class JoinedGraph:
    """One graph that holds a copy of a file's nodes for each call of that file. Its inputs are the caller's."""

    def __init__(self, inputs: Sequence[onnx.ValueInfoProto], opset: int) -> None:
        self.graph = onnx.GraphProto(name="pipeline", input=inputs)
        self.opset = opset
        self.layout = Layout()
        # For each node of a file, the file and the name that it has there.
        self.origins: dict[str, tuple[str, str]] = {}
        self._callers = {port.name: port for port in fed_ports(self.graph)}
        self._weights: set[str] = set()

    def add_call(self, label: str, file: str, graph: onnx.GraphProto, fed: Mapping[str, str]) -> dict[str, str]:
        """Add a copy of a file's graph, and return the name that each of its outputs has in the joined graph.

        `fed` gives, for each of its inputs, the joined graph's value to read. The label starts the names of the copy's
        nodes and values.
        """
        self.layout.calls[label] = file
        own = deepcopy(graph)
        renamed = _value_names(own, label, call_label(file, "weights")) | dict(fed)
        dims = self.caller_dims(graph, fed)
        for inner in graphs_in(own):
            for node in inner.node:
                self.origins[joined_name(label, node.name)] = file, node.name
                node.name = joined_name(label, node.name)
                node.input[:] = [renamed.get(name, name) for name in node.input]
                node.output[:] = [renamed.get(name, name) for name in node.output]
            for value in (*inner.input, *inner.output, *inner.value_info):
                value.name = renamed.get(value.name, value.name)
                _rename_dims(value, dims, label)
            for tensor in _weights_of(inner):
                tensor.name = renamed[tensor.name]

        self.graph.node.extend(own.node)
        self.graph.value_info.extend(value for value in own.value_info if value.name not in fed.values())
        # The calls of one file share its weights, so only the first adds them.
        self.graph.initializer.extend(tensor for tensor in own.initializer if tensor.name not in self._weights)
        sparse = [held for held in own.sparse_initializer if held.values.name not in self._weights]
        self.graph.sparse_initializer.extend(sparse)
        self._weights.update(tensor.name for tensor in _weights_of(own))
        return {value.name: renamed[value.name] for value in graph.output}

    def caller_dims(self, graph: onnx.GraphProto, fed: Mapping[str, str]) -> dict[str, str]:
        """Return the pipeline's name for each dim of a file whose input comes straight from the caller.

        `fed` gives the value that each input reads. A dim that would get two different names is left out.
        """
        meanings = defaultdict(set)
        for port in fed_ports(graph):
            given = self._callers.get(fed.get(port.name, ""))
            if given is None:
                continue
            for size, called in zip(port.shape or (), given.shape or (), strict=False):
                if isinstance(size, str) and isinstance(called, str):
                    meanings[size].add(called)
        return {size: min(called) for size, called in meanings.items() if len(called) == 1}

    def add_output(self, name: str, element_type: int, shape: Sequence[Declared] | None = None) -> None:
        self.graph.output.append(helper.make_tensor_value_info(name, element_type, shape))


class Caller:
    """Adds the nodes that do what a caller does around one input or output of a call."""

    def __init__(self, joined: JoinedGraph, label: str, side: str, node: CallerNode) -> None:
        self.opset = joined.opset
        self._graph, self._layout = joined.graph, joined.layout
        self._stem = joined_name(label, f"{side}/{node.port}")
        self._node = node
        self._count = 0

    def add(self, op_type: str, *operands: str | Sequence[int], result: str = "", **attributes: Any) -> str:
        """Add a node, and return its output. An operand is a value's name, or a list of whole numbers."""
        name = self._fresh(op_type)
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        result = result or output_name(name)
        self._graph.node.append(helper.make_node(op_type, inputs, [result], name, **attributes))
        self._layout.caller_nodes[name] = self._node
        return result

    def constant(self, numbers: int | Sequence[int]) -> str:
        name = self._fresh("constant")
        self._graph.initializer.append(numpy_helper.from_array(np.array(numbers, np.int64), name))
        return name

    def length(self, value: str, axis: int = 1) -> str:
        """The size of an axis, as a vector of one."""
        return self.add("Gather", self.add("Shape", value), [axis])

    def piece(self, value: str, start: str | Sequence[int], end: str | Sequence[int]) -> str:
        """A part of a value along its axis 1."""
        return self.add("Slice", value, start, end, [1])

    def _fresh(self, word: str) -> str:
        self._count += 1
        return f"{self._stem}/{word}_{self._count}"


def passing(joined: JoinedGraph, label: str, port: str) -> Caller:
    """Return a builder for the nodes that prepare what one input of a call is fed."""
    return Caller(joined, label, "input", CallerNode(Duty.PASSES_ON, port))


def with_checked_sizes(joined: JoinedGraph, label: str, value: str, returned: Port, taken: Port) -> str:
    """Return the value to feed to the input `taken`, behind a Reshape that fails unless it has its fixed sizes.

    A runtime holds what it is fed against the fixed sizes of an input. Inside a joined graph nothing else would. No
    node is needed where the source, `returned`, is declared with those sizes.
    """
    shape = taken.shape or ()
    given = returned.shape if len(returned.shape or ()) == len(shape) else None
    is_certain = given is not None and all(
        size == wanted for size, wanted in zip(given, shape, strict=True) if isinstance(wanted, int)
    )
    if is_certain or not any(isinstance(size, int) for size in shape):
        return value
    caller = Caller(joined, label, "sizes", CallerNode(Duty.CHECKS_SIZES, taken.name, str(taken)))
    # A 0 in the target keeps the size that the value has.
    return caller.add("Reshape", value, [size if isinstance(size, int) else 0 for size in shape])


def declared_for_caller(port: Port, dims: Mapping[str, str]) -> list[Declared] | None:
    """Return an output's declared shape under the pipeline's names for its dims, which `dims` gives.

    A dim that the caller does not choose loses its name. A formula such as `2*height` stays if its dims keep their
    names.
    """
    if port.shape is None:
        return None
    shape: list[Declared] = []
    for size in port.shape:
        if isinstance(size, str) and size not in dims:
            words = re.findall(r"[^\W\d]\w*", size)
            is_formula_of_kept_dims = bool(words) and all(dims.get(word) == word for word in words)
            shape.append(size if is_formula_of_kept_dims else None)
        else:
            shape.append(dims[size] if isinstance(size, str) else size)
    return shape


def _weights_of(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    return [*graph.initializer, *(held.values for held in graph.sparse_initializer)]


def _value_names(graph: onnx.GraphProto, label: str, weights_label: str) -> dict[str, str]:
    """The joined name of each value. All calls of a file share the weights of its main graph."""
    renamed: dict[str, str] = {}
    for inner in graphs_in(graph):
        renamed |= {value.name: joined_name(label, value.name) for value in inner.input}
        owner = weights_label if inner is graph else label
        renamed |= {tensor.name: joined_name(owner, tensor.name) for tensor in _weights_of(inner)}
        for node in inner.node:
            for position, name in enumerate(node.output):
                if name:
                    renamed[name] = output_name(joined_name(label, node.name), position)
    return renamed


def _rename_dims(value: onnx.ValueInfoProto, dims: Mapping[str, str], label: str) -> None:
    """Give a value's dims the caller's names where `dims` has them, and otherwise names that start with the label.

    The runtime takes dims of one name to be equal, and those of different calls are not.
    """
    for dim in value.type.tensor_type.shape.dim:
        if dim.dim_param:
            dim.dim_param = dims.get(dim.dim_param) or joined_name(label, dim.dim_param)
