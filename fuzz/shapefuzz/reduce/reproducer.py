"""A model with a feed that fails and one that passes, and the one order of "simpler"."""

import dataclasses
import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Graph, graphs_in
from hypothesis_onnx.model.signature import fed_inputs
from hypothesis_onnx.model.weights import byte_size, is_external, tensors_in
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.semantics.values import Semantics
from shapefuzz.model import surgery

# A reader would rather have one more node than so many more bytes.
BYTES_PER_NODE = 64 * 1024
_STRUCTURAL_TYPES = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.BOOL, onnx.TensorProto.STRING)


def _value_count(attribute: onnx.AttributeProto) -> int:
    is_learnt_tensor = attribute.HasField("t") and attribute.t.data_type not in _STRUCTURAL_TYPES
    return math.prod(attribute.t.dims) if is_learnt_tensor else len(attribute.floats)


def sparse_values(graph: Graph) -> dict[str, onnx.TensorProto]:
    return {
        held.values.name: held.values for inner in graphs_in(graph.model.graph) for held in inner.sparse_initializer
    }


def learnt_attributes(graph: Graph) -> dict[str, onnx.AttributeProto]:
    """Trees, linear models and scalers keep their weights in attributes."""
    return {
        f"{node.name}/{attribute.name}": attribute
        for node in graph.nodes.values()
        if node.domain == "ai.onnx.ml" or node.op_type == "TfIdfVectorizer"
        for attribute in node.attribute
        if _value_count(attribute) > 1
    }


@dataclass(frozen=True)
class Reproducer:
    model: onnx.ModelProto
    failing: Feed
    passing: Feed | None
    # What its inputs mean. It may also speak of inputs that have been cut away.
    semantics: Semantics
    # Weights that were given made-up values.
    blanked: frozenset[str] = frozenset()
    # Inputs that come from the user's sample, or were computed with the user's weights.
    private_inputs: frozenset[str] = frozenset()

    def with_model(self, model: onnx.ModelProto) -> "Reproducer":
        names = [value.name for value in fed_inputs(model.graph)]
        return dataclasses.replace(
            self.with_feeds(lambda feed: {name: feed.get(name) for name in names}),
            model=model,
            private_inputs=self.private_inputs.intersection(names),
        )

    def with_feeds(self, change: Callable[[Feed], Feed]) -> "Reproducer":
        passing = None if self.passing is None else change(self.passing)
        return dataclasses.replace(self, failing=change(self.failing), passing=passing)

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.model)

    @cached_property
    def fingerprint(self) -> int:
        values = (value for feed in (self.failing, self.passing or {}) for value in feed.values())
        return hash((self.model.SerializeToString(), pickle.dumps(list(values))))

    @cached_property
    def nodes(self) -> int:
        return surgery.node_count(self.model)

    @cached_property
    def size(self) -> int:
        return int(self.model.ByteSize()) + sum(map(byte_size, filter(is_external, tensors_in(self.model))))

    @cached_property
    def original_weights(self) -> dict[str, int]:
        """The number of values in each tensor that still holds what the user's model learnt."""
        held = {name: _value_count(attribute) for name, attribute in learnt_attributes(self.graph).items()}
        held |= {name: math.prod(values.dims) for name, values in sparse_values(self.graph).items()}
        return {name: count for name, count in held.items() if name not in self.blanked} | {
            name: math.prod(tensor.dims)
            for name, tensor in self.graph.tensors.items()
            if name not in self.blanked and tensor.data_type not in _STRUCTURAL_TYPES and math.prod(tensor.dims) > 1
            if not all(has_trait(node, "takes settings") for node, _ in self.graph.consumers.get(name, ()))
        }

    @cached_property
    def complexity(self) -> tuple[int, int, int]:
        """Nodes first, since a reader has to understand each; then what cannot be shared; then bytes."""
        private = sum(self.original_weights.values()) + len(self.private_inputs)
        fed = sum(getattr(value, "nbytes", 0) for value in self.failing.values())
        return self.nodes + self.size // BYTES_PER_NODE, private, self.size + fed
