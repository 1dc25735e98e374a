"""The shapes that the file states for inner values. ONNX Runtime trusts them, so false ones cause their own faults.

It folds stated numbers into the graph. It also infers further shapes from the stated ones, lets values of one shape
share a buffer, and raises when the buffer turns out too small.
"""

import collections
import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property

import onnx

from hypothesis_onnx.model.graph import Graph, graphs_in, reads
from hypothesis_onnx.model.signature import Declared, Port, port_of
from hypothesis_onnx.shapes.conditions import FALSE, Condition, all_of, at_least, equal
from hypothesis_onnx.shapes.order import Orders
from hypothesis_onnx.shapes.sizes import UNKNOWN, Size, variable
from hypothesis_onnx.shapes.tensors import Tensor

# Their output is their input's buffer.
_VIEWS = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity"}
# Inference reads only small constants, so the others need not be copied for it.
_LARGEST_COPIED = 1024


class StoredShapes:
    def __init__(self, graph: Graph, inputs: Mapping[str, Tensor], order: Orders) -> None:
        self.graph, self.order = graph, order
        self.stated = _ports(graph.model.graph)
        self.named: dict[Declared, Size] = {
            name: size
            for port in map(port_of, graph.model.graph.input)
            if port.name in inputs
            for name, size in zip(port.shape or (), inputs[port.name].shape or (), strict=False)
            if isinstance(name, str)
        }

    def tensor(self, name: str, is_trusted: bool) -> Tensor:
        """A stand-in for a value that no rule gives. It has the stated rank, and if trusted the stated sizes."""
        port = self.stated.get(name)
        if port is None or not port.shape:
            return Tensor(None, port.element_type if port else 0)
        stated = [size if isinstance(size, int) else self.named.get(size) for size in port.shape]
        shape = (
            size if is_trusted and size is not None else variable(f"{UNKNOWN}{name}:{axis}")
            for axis, size in enumerate(stated)
        )
        return Tensor(tuple(shape), port.element_type)

    def agreements(self, tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Condition]]:
        """Values, each with a condition under which what is stated of it does no harm."""
        for port, tensor in self._in_use(tensors):
            pairs = zip(port.shape or (), tensor.dims, strict=False)
            has_rank = len(port.shape or ()) == tensor.rank
            agrees = all_of(equal(stated, size) for stated, size in pairs if isinstance(stated, int))
            yield port.name, agrees if has_rank else FALSE
        if self.has_false_name(tensors):
            counts: dict[object, dict[Size, None]] = collections.defaultdict(dict)
            for name, tensor in tensors.items():
                if tensor.shape and name in self._buffer_kinds:
                    earlier = counts[self._buffer_kinds[name]]
                    yield name, all_of(at_least(count, tensor.count) for count in earlier)
                    earlier[tensor.count] = None

    def shared_buffers(self, tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Condition]]:
        """Each value that takes over a buffer in the unoptimised graph, with the condition that it fits."""
        for name, owner in self._plan.items() if self.has_false_name(tensors) else ():
            if all(value in tensors and tensors[value].shape for value in (name, owner)):
                yield name, at_least(tensors[owner].count, tensors[name].count)

    def has_false_name(self, tensors: Mapping[str, Tensor]) -> bool:
        meanings = dict(self.named)
        return any(
            meanings.setdefault(stated, size) != size
            for port, tensor in self._in_use(tensors)
            for stated, size in zip(port.shape or (), tensor.dims, strict=False)
            if isinstance(stated, str)
        )

    def _in_use(self, tensors: Mapping[str, Tensor]) -> Iterator[tuple[Port, Tensor]]:
        for name, port in self.stated.items():
            is_read = self.graph.consumers.get(name) or self.graph.aliases.get(name)
            if is_read and port.shape and name in self.graph.producer and name in tensors and tensors[name].shape:
                yield port, tensors[name]

    @cached_property
    def _buffer_kinds(self) -> dict[str, object]:
        """The values that the runtime may put in a shared buffer. Those of one kind may share one."""
        outputs = {value.name for inner in graphs_in(self.graph.model.graph) for value in inner.output}
        names = {size for port in self.stated.values() for size in port.shape or ()} - {None}
        return {
            name: (self.graph.scope[self.graph.producer[name].name], port.dtype.itemsize, port.shape)
            for name, port in _ports(_inferred(self.graph.model)).items()
            if name in self.graph.producer and name not in outputs and name not in self.graph.tensors
            if port.type_name != "?"
            and port.shape
            and all(isinstance(size, int) or size in names for size in port.shape)
        }

    @cached_property
    def _plan(self) -> dict[str, str]:
        """As the runtime plans it: a value takes the buffer of its kind that was freed last."""
        plan = {}
        for graph in graphs_in(self.graph.model.graph):
            nodes = self.order(graph)
            uses = collections.Counter(itertools.chain(*map(reads, nodes), (value.name for value in graph.output)))
            owners: dict[str, str] = {}
            free: dict[object, list[str]] = collections.defaultdict(list)
            for node in nodes:
                for name in node.output:
                    if node.op_type in _VIEWS and node.input:
                        owners[name] = owners.get(node.input[0], node.input[0])
                    elif name in self._buffer_kinds and (spare := free[self._buffer_kinds[name]]):
                        owners[name] = plan[name] = spare.pop()
                    uses[owners.get(name, name)] += uses[name] if name in owners else 0
                for name in reads(node):
                    owner = owners.get(name, name)
                    uses[owner] -= 1
                    if uses[owner] == 0 and owner in self._buffer_kinds:
                        free[self._buffer_kinds[owner]].append(owner)
        return plan


def _ports(graph: onnx.GraphProto) -> dict[str, Port]:
    values = (value for inner in graphs_in(graph) for value in (*inner.input, *inner.value_info, *inner.output))
    return {port.name: port for port in map(port_of, values) if port.container == "tensor"}


def _inferred(model: onnx.ModelProto) -> onnx.GraphProto:
    graph = model.graph
    light = onnx.GraphProto(node=graph.node, input=graph.input, output=graph.output, value_info=graph.value_info)
    for tensor in graph.initializer:
        is_small = len(tensor.dims) <= 1 and sum(tensor.dims) <= _LARGEST_COPIED
        blank = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        light.initializer.append(tensor if is_small else blank)
    try:
        skeleton = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=light)
        return onnx.shape_inference.infer_shapes(skeleton).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        return graph
