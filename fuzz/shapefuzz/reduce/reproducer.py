"""A model with a feed that fails and one that passes, and the one order of "simpler"."""

import dataclasses
import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Graph, graphs_in
from hypothesis_onnx.model.signature import fed_inputs
from hypothesis_onnx.model.weights import byte_size, is_external
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.semantics.values import Semantics

# A reader would rather have one more node than so many more bytes.
BYTES_PER_NODE = 64 * 1024
# An edit that reads the weights is made only up to this size, since the main process should stay small.
MOST_HELD_BYTES = 64 * 2**20
# Tensors of these types hold sizes, indices and names, and nothing that was learnt.
_STRUCTURAL_TYPES = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.BOOL, onnx.TensorProto.STRING)


class Complexity(NamedTuple):
    """The lower, the simpler. The fields count in this order."""

    # A reader has to understand each node. Heavy weights count as further nodes.
    nodes: int
    # The values and inputs that a user may not want to share.
    private: int
    total_bytes: int


@dataclass(frozen=True)
class Reproducer:
    """A graph that shows a fault on the `failing` feed and not on the `passing` one. Reduction makes it smaller."""

    model: onnx.ModelProto
    failing: Feed
    passing: Feed | None
    # What its inputs mean. It may also speak of inputs that have been cut away.
    semantics: Semantics
    # Weights that were given made-up values.
    blanked: frozenset[str] = frozenset()
    # Inputs that come from the user's sample, or were computed with the user's weights.
    private_inputs: frozenset[str] = frozenset()
    # Inputs that the check needs even if no node reads them. That nothing reads a mask may be the very fault.
    kept_inputs: frozenset[str] = frozenset()

    def with_model(self, edited: onnx.ModelProto) -> "Reproducer":
        """Take over an edited copy of the model, and drop from the feeds what it no longer takes."""
        lost = self.kept_inputs - {value.name for value in edited.graph.input}
        edited.graph.input.extend(value for value in self.model.graph.input if value.name in lost)
        names = [value.name for value in fed_inputs(edited.graph)]
        trimmed = self.with_feeds(lambda feed: {name: feed.get(name) for name in names})
        return dataclasses.replace(trimmed, model=edited, private_inputs=self.private_inputs.intersection(names))

    def with_feeds(self, change: Callable[[Feed], Feed]) -> "Reproducer":
        """Make the same change to the failing feed and to the passing one."""
        passing = None if self.passing is None else change(self.passing)
        return dataclasses.replace(self, failing=change(self.failing), passing=passing)

    @property
    def feeds(self) -> list[Feed]:
        """The failing feed, and then the passing one if there is one."""
        return [self.failing] if self.passing is None else [self.failing, self.passing]

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.model.graph.output]

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.model)

    @cached_property
    def fingerprint(self) -> int:
        """Equal for two reproducers that would run alike."""
        values = [list(feed.values()) for feed in self.feeds]
        return hash((self.model.SerializeToString(), pickle.dumps(values)))

    @cached_property
    def nodes(self) -> int:
        return sum(node.op_type != "Constant" for node in self.graph.nodes.values())

    @cached_property
    def size(self) -> int:
        """The bytes of the model, with the weights that it leaves on disk."""
        external = [tensor for tensor in self.graph.tensors.values() if is_external(tensor)]
        return int(self.model.ByteSize()) + sum(map(byte_size, external))

    @cached_property
    def original_weights(self) -> dict[str, int]:
        """The number of values in each tensor that still holds what the user's model learnt."""
        graph = self.graph
        counts = {name: _value_count(attribute) for name, attribute in learnt_attributes(graph).items()}
        for name, values in sparse_values(graph).items():
            counts[name] = math.prod(values.dims)
        for name, tensor in graph.tensors.items():
            if _is_learnt(name, tensor, graph):
                counts[name] = math.prod(tensor.dims)
        return {name: count for name, count in counts.items() if name not in self.blanked}

    @cached_property
    def complexity(self) -> Complexity:
        private = sum(self.original_weights.values()) + len(self.private_inputs)
        fed_bytes = sum(getattr(value, "nbytes", 0) for value in self.failing.values())
        return Complexity(self._weighted_nodes, private, self.size + fed_bytes)

    def is_simpler_than(self, other: "Reproducer") -> bool:
        """The nodes mostly decide, which spares us counting the weights."""
        if self._weighted_nodes != other._weighted_nodes:
            return self._weighted_nodes < other._weighted_nodes
        return self.complexity < other.complexity

    @property
    def _weighted_nodes(self) -> int:
        return self.nodes + self.size // BYTES_PER_NODE


def sparse_values(graph: Graph) -> dict[str, onnx.TensorProto]:
    """The stored values of each sparse initializer, by name, so that they are treated like other weights."""
    values = {}
    for inner in graphs_in(graph.model.graph):
        for sparse in inner.sparse_initializer:
            values[sparse.values.name] = sparse.values
    return values


def learnt_attributes(graph: Graph) -> dict[str, onnx.AttributeProto]:
    """The attributes in which trees, linear models and scalers keep their weights, as "node/attribute"."""
    attributes = {}
    for node in graph.nodes.values():
        if node.domain != "ai.onnx.ml" and node.op_type != "TfIdfVectorizer":
            continue
        for attribute in node.attribute:
            if _value_count(attribute) > 1:
                attributes[f"{node.name}/{attribute.name}"] = attribute
    return attributes


def _value_count(attribute: onnx.AttributeProto) -> int:
    is_learnt_tensor = attribute.HasField("t") and attribute.t.data_type not in _STRUCTURAL_TYPES
    return math.prod(attribute.t.dims) if is_learnt_tensor else len(attribute.floats)


def _is_learnt(name: str, tensor: onnx.TensorProto, graph: Graph) -> bool:
    """Whole numbers, single numbers and settings such as a Resize's scales are taken to be no secret."""
    if tensor.data_type in _STRUCTURAL_TYPES or math.prod(tensor.dims) <= 1:
        return False
    return not all(has_trait(node, "takes settings") for node, _ in graph.consumers.get(name, ()))
