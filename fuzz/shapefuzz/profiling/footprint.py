"""Estimates from the symbolic shapes how much memory a run holds at its peak.

The search's `Workload.memory` is only a lower bound, which is quick enough to ask of every case. A profile scales its
measurements by this estimate instead, which follows the life of each tensor through the graph.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from hypothesis_onnx.analysis import Tensor
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.model.graph import Array, reads
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.shapes.sizes import evaluate, has_unknown
from shapefuzz.core.profiles import Growth
from shapefuzz.model.variant import Variant
from shapefuzz.search.proof import Proof
from shapefuzz.search.workload import feed_bytes

# Rounding and padding can make a tensor seem to grow faster than its dim, but by less than this power.
_SUPERLINEAR = 1.5
# Below this size of a dim, rounding hides how a tensor grows.
_LEAST_SIZE_FOR_GROWTH = 16
# The inner graph of an If or a Loop is taken to hold its largest tensor, and the one that is computed from it.
_TENSORS_ALIVE_INSIDE = 2


class _Extent(NamedTuple):
    """How large a tensor is for one input."""

    shape: tuple[int, ...]
    bytes: int


@dataclass
class _Buffer:
    """Memory that is held from the node that writes it to the last that reads it. Nodes are counted in graph order."""

    bytes: int
    first_step: int
    last_step: int


class Footprint:
    """Estimates the memory that `variant` needs for a recipe, from the shapes in `proof` and without running it."""

    def __init__(self, variant: Variant, proof: Proof) -> None:
        self._variant = variant
        self._proof = proof
        # The other nodes compute constants, which belong to the loaded model.
        self._nodes = [node for node in variant.model.graph.node if not variant.fed_values.isdisjoint(node.output)]
        self._peaks: dict[Recipe, int] = {}

    def peak(self, recipe: Recipe) -> int:
        """Return the bytes of the feed, and of all tensors that are alive at the fullest moment of its run."""
        if recipe not in self._peaks:
            sizes = {name: extent.bytes for name, extent in self._extents(recipe).items()}
            held_at_step = self._held_inside_nodes(sizes)
            for buffer in self._buffers(sizes):
                held_at_step[buffer.first_step : buffer.last_step + 1] += buffer.bytes
            self._peaks[recipe] = feed_bytes(self._proof.space, recipe) + int(held_at_step.max(initial=0))
        return self._peaks[recipe]

    def growth(self, recipe: Recipe, label: str) -> Growth | None:
        """Return the largest tensor that grows faster than a dim, with its power, or None if there is none.

        The power comes from comparing this input with one of half the size. Attention's scores have the power 2.
        """
        size = recipe.sizes[label]
        if size < _LEAST_SIZE_FOR_GROWTH:
            return None
        half_size = size // 2
        graph = self._variant.graph
        at_full, at_half = self._extents(recipe), self._extents(recipe.resized({label: half_size}))
        powers = {}
        for name, full in at_full.items():
            half = at_half.get(name)
            # A tensor of a handful of elements can double by rounding alone.
            if name in graph.producer and full.bytes and half and math.prod(half.shape) >= half_size:
                powers[name] = math.log(full.bytes / half.bytes, size / half_size)
        superlinear = [name for name, power in powers.items() if power > _SUPERLINEAR]
        if not superlinear:
            return None
        largest = max(superlinear, key=lambda name: at_full[name].bytes)
        node = graph.producer[largest]
        user_name = self._variant.working.user_name(node.name)
        return Growth(round(powers[largest]), user_name, node.op_type, at_full[largest].shape)

    def _extents(self, recipe: Recipe) -> dict[str, _Extent]:
        """The extent of each tensor that depends on an input, unless the input's values decide it."""
        point, paths = self._proof.space.point(recipe), self._proof.analysis.paths
        taken = next((path for path in paths if path.condition.holds(point)), paths[0])
        extents = {}
        for name, tensor in taken.tensors.items():
            if name in self._variant.fed_values and (extent := _extent_at(tensor, point)):
                extents[name] = extent
        return extents

    def _held_inside_nodes(self, sizes: dict[str, int]) -> Array:
        """For each node, the bytes that its inner graphs hold while it runs."""
        graph = self._variant.graph
        largest_inside: Counter[str] = Counter()
        for name, size in sizes.items():
            node = graph.producer.get(name)
            if node and graph.scope[node.name]:
                holder = graph.outermost(node.name).name
                largest_inside[holder] = max(size, largest_inside[holder])
        return np.array([_TENSORS_ALIVE_INSIDE * largest_inside[node.name] for node in self._nodes], np.float64)

    def _buffers(self, known_sizes: dict[str, int]) -> list[_Buffer]:
        """Return the buffers that a run needs, each with its size and the first and last step at which it is in use.

        A node that needs no copy, such as a Reshape, keeps its operand's buffer alive. A tensor of unknown shape is
        taken to be as large as its largest operand.
        """
        sizes = dict(known_sizes)
        buffers: list[_Buffer] = []
        buffer_of: dict[str, _Buffer] = {}
        for step, node in enumerate(self._nodes):
            for name in reads(node):
                if name in buffer_of:
                    buffer_of[name].last_step = step
            largest_operand = max((sizes.get(name, 0) for name in node.input), default=0)
            for name in filter(None, node.output):
                sizes.setdefault(name, largest_operand)
                if not _shares_its_buffer(node):
                    buffer_of[name] = _Buffer(sizes[name], step, step)
                    buffers.append(buffer_of[name])
                elif node.input[0] in buffer_of:
                    buffer_of[name] = buffer_of[node.input[0]]
        for port in self._variant.outputs:
            if port.name in buffer_of:
                buffer_of[port.name].last_step = len(self._nodes) - 1
        return buffers


def _shares_its_buffer(node: onnx.NodeProto) -> bool:
    """Whether the runtime lets a node's output use the memory of its first operand."""
    return has_trait(node, "reshapes") or node.op_type == "Identity"


def _extent_at(tensor: Tensor, point: dict[str, int]) -> _Extent | None:
    """Return a tensor's shape and bytes at these sizes of the dims, or None if they are not known."""
    if tensor.shape is None or any(has_unknown(size) for size in tensor.shape):
        return None
    try:
        shape = tuple(max(0, int(evaluate(size, point))) for size in tensor.shape)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.element_type or onnx.TensorProto.FLOAT)
    except (ArithmeticError, KeyError, ValueError):  # a size may mean nothing where an earlier node fails
        return None
    return _Extent(shape, math.prod(shape) * np.dtype(dtype).itemsize)
