"""The shapes that the file states for inner values. ONNX Runtime trusts them, so false ones cause their own faults.

It folds stated numbers into the graph. It also infers further shapes from the stated ones, lets values of one shape
share a buffer, and raises when the buffer turns out too small.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import onnx

from hypothesis_onnx.model.graph import VIEWS, Graph, Scope, graphs_in, reads
from hypothesis_onnx.model.signature import Declared, Port, port_of, runtime_shape
from hypothesis_onnx.semantics.names import is_placeholder
from hypothesis_onnx.shapes.conditions import FALSE, Condition, all_of, at_least, equal
from hypothesis_onnx.shapes.order import Orders
from hypothesis_onnx.shapes.refusals import StaleShape
from hypothesis_onnx.shapes.sizes import UNKNOWN, Size, variable
from hypothesis_onnx.shapes.tensors import Tensor

# Inference reads only small constants, so the others need not be copied for it.
_LARGEST_COPIED = 1024


class _BufferKind(NamedTuple):
    """What two values must have in common for the runtime to give them one buffer."""

    scope: Scope
    bytes_per_element: int
    shape: tuple[Declared, ...]


class StoredShapes:
    """Holds the shapes that the file states against those that the interpreter finds."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Tensor], order: Orders) -> None:
        self.graph, self.order = graph, order
        self._inputs = inputs

    @cached_property
    def stated(self) -> dict[str, Port]:
        return _ports(self.graph.model.graph)

    @cached_property
    def named(self) -> dict[Declared, set[Size]]:
        """The sizes of the inputs' axes, by their name in the file. A name like "?" may stand for several."""
        named: dict[Declared, set[Size]] = collections.defaultdict(set)
        for value in self.graph.model.graph.input:
            if value.name in self._inputs and value.name in self.stated:
                stated_shape = self.stated[value.name].shape or ()
                for name, size in zip(stated_shape, self._inputs[value.name].shape or (), strict=False):
                    if isinstance(name, str):
                        named[name].add(size)
        return named

    def tensor(self, name: str, is_trusted: bool) -> Tensor:
        """Return a stand-in for a value that no rule gives. It has the stated rank, and if trusted the stated sizes."""
        port = self.stated.get(name)
        if port is None or not port.shape:
            return Tensor(None, port.element_type if port else onnx.TensorProto.UNDEFINED)
        shape: list[Size] = []
        for axis, stated in enumerate(port.shape):
            size = self._meaning(stated) if is_trusted else None
            shape.append(variable(f"{UNKNOWN}{name}:{axis}") if size is None else size)
        return Tensor(tuple(shape), port.element_type)

    def _meaning(self, stated: Declared) -> "Size | None":
        """Return the size that a stated number or name stands for. A name needs just one meaning among the inputs."""
        if isinstance(stated, int):
            return stated
        sizes = self.named.get(stated, ())
        return next(iter(sizes)) if len(sizes) == 1 and not is_placeholder(stated or "") else None

    def agreements(self, tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Condition]]:
        """Yield values, each with a condition under which what is stated of it does no harm.

        A stated rank or number must be the real one. And where one name stands for different sizes, a value must fit in
        the buffer of every earlier value that it might share one with.
        """
        for port, tensor in self._in_use(tensors):
            pairs = zip(port.shape or (), tensor.dims, strict=False)
            has_rank = len(port.shape or ()) == tensor.rank
            agrees = all_of(equal(stated, size) for stated, size in pairs if isinstance(stated, int))
            yield port.name, agrees if has_rank else FALSE
        if self.has_false_name(tensors):
            counts: dict[_BufferKind, dict[Size, None]] = collections.defaultdict(dict)
            for name, tensor in tensors.items():
                if tensor.shape and name in self._buffer_kinds:
                    earlier = counts[self._buffer_kinds[name]]
                    yield name, all_of(at_least(count, tensor.count) for count in earlier)
                    earlier[tensor.count] = None

    def shared_buffers(self, tensors: Mapping[str, Tensor]) -> Iterator[tuple[Condition, StaleShape]]:
        """Yield, for each value that takes over a buffer in the unoptimised graph, the condition that it fits."""
        if not self.has_false_name(tensors):
            return
        for name, owner in self._plan.items():
            value, buffer = tensors.get(name), tensors.get(owner)
            if value and buffer and value.shape and buffer.shape:
                refusal = StaleShape(name, self._buffer_kinds[name].shape, value.shape, owner, buffer.shape)
                yield at_least(buffer.count, value.count), refusal

    def has_false_name(self, tensors: Mapping[str, Tensor]) -> bool:
        """Whether the file gives one name to sizes that may differ."""
        meanings = {name: set(sizes) for name, sizes in self.named.items()}
        for port, tensor in self._in_use(tensors):
            for stated, size in zip(port.shape or (), tensor.dims, strict=False):
                if isinstance(stated, str):
                    meanings.setdefault(stated, set()).add(size)
        return any(len(sizes) > 1 for sizes in meanings.values())

    def _in_use(self, tensors: Mapping[str, Tensor]) -> Iterator[tuple[Port, Tensor]]:
        """Yield the stated and the found form of each computed value that is read, where both have a shape."""
        for name, port in self.stated.items():
            is_read = self.graph.consumers.get(name) or self.graph.aliases.get(name)
            if is_read and port.shape and name in self.graph.producer and name in tensors and tensors[name].shape:
                yield port, tensors[name]

    @cached_property
    def _buffer_kinds(self) -> dict[str, _BufferKind]:
        """The values that the runtime may put in a shared buffer. Those of one kind may share one."""
        outputs = {value.name for inner in graphs_in(self.graph.model.graph) for value in inner.output}
        names = {size for port in self.stated.values() for size in port.shape or () if isinstance(size, str)}
        kinds = {}
        for name, port in _ports(_inferred(self.graph.model)).items():
            is_inner = name in self.graph.producer and name not in outputs and name not in self.graph.tensors
            # A name that only our own inference made up stands for an unknown size, which shares with nothing.
            is_known = all(isinstance(size, int) or size in names for size in port.shape or ())
            if is_inner and is_known and port.shape and port.type_name != "?":
                scope = self.graph.scope[self.graph.producer[name].name]
                kinds[name] = _BufferKind(scope, port.dtype.itemsize, port.shape)
        return kinds

    @cached_property
    def _plan(self) -> dict[str, str]:
        """For each value that takes over a buffer, the value that first owned it."""
        plan: dict[str, str] = {}
        for graph in graphs_in(self.graph.model.graph):
            plan |= self._plan_of(graph)
        return plan

    def _plan_of(self, graph: onnx.GraphProto) -> dict[str, str]:
        """Return the first owner of each buffer that a value of this graph takes over.

        It plans as the runtime does: a buffer is freed after its last use, and a value takes the one of its kind that
        was freed last.
        """
        nodes = self.order(graph)
        uses = collections.Counter(itertools.chain(*map(reads, nodes), (value.name for value in graph.output)))
        plan: dict[str, str] = {}
        owners: dict[str, str] = {}
        free: dict[_BufferKind | None, list[str]] = collections.defaultdict(list)
        for node in nodes:
            for name in node.output:
                spare = free[self._buffer_kinds.get(name)]
                if node.op_type in VIEWS and node.input:
                    owners[name] = owners.get(node.input[0], node.input[0])
                elif spare:
                    owners[name] = plan[name] = spare.pop()
                if name in owners:
                    uses[owners[name]] += uses[name]
            for name in reads(node):
                owner = owners.get(name, name)
                uses[owner] -= 1
                if uses[owner] == 0 and owner in self._buffer_kinds:
                    free[self._buffer_kinds[owner]].append(owner)
        return plan


def _ports(graph: onnx.GraphProto) -> dict[str, Port]:
    """Return each tensor whose type the file states, with its shape as the runtime reads it."""
    ports = {}
    for inner in graphs_in(graph):
        for value in (*inner.input, *inner.value_info, *inner.output):
            port = port_of(value)
            if port.container == "tensor":
                shape = port.shape if port.optional else runtime_shape(value.type.tensor_type)
                ports[port.name] = dataclasses.replace(port, shape=shape)
    return ports


def _inferred(model: onnx.ModelProto) -> onnx.GraphProto:
    """Return the graph with the shapes that ONNX infers, or as it is if that fails. No large weight is copied.

    The runtime infers shapes too when it loads a model, and shares buffers by them.
    """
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
