"""The bytes that a run holds at once, from the symbolic shapes."""

import contextlib
import math
from collections import Counter

import numpy as np
import onnx

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.model.graph import reads
from hypothesis_onnx.shapes.sizes import evaluate, has_unknown
from shapefuzz.core.profiles import Growth
from shapefuzz.model.variant import Variant
from shapefuzz.search.proof import Proof
from shapefuzz.search.workload import feed_bytes

# The runtime gives these the buffer of their input.
_VIEWS = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity"}
# Between a size and its half, rounding and padding make a linear value grow by less than this power.
_SUPERLINEAR = 1.5
_LEAST_TELLING_SIZE = 16


class Footprint:
    def __init__(self, variant: Variant, proof: Proof) -> None:
        self._variant, self._proof = variant, proof
        self._nodes = [node for node in variant.model.graph.node if not variant.fed_values.isdisjoint(node.output)]
        self._peaks: dict[Recipe, int] = {}

    def values(self, recipe: Recipe) -> dict[str, tuple[tuple[int, ...], int]]:
        """The shape and the bytes of each value that depends on an input, where no data decide them."""
        point, paths = self._proof.space.point(recipe), self._proof.analysis.paths
        tensors = next((path for path in paths if path.condition.holds(point)), paths[0]).tensors
        known = {}
        for name, tensor in tensors.items():
            if (
                name in self._variant.fed_values
                and tensor.shape is not None
                and not any(map(has_unknown, tensor.shape))
            ):
                with contextlib.suppress(ArithmeticError, KeyError, ValueError):
                    shape = tuple(max(0, int(evaluate(size, point))) for size in tensor.shape)
                    kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.element_type or onnx.TensorProto.FLOAT)
                    known[name] = shape, math.prod(shape) * np.dtype(kind).itemsize
        return known

    def peak(self, recipe: Recipe) -> int:
        if recipe not in self._peaks:
            self._peaks[recipe] = feed_bytes(self._proof.space, recipe) + self._peak(recipe)
        return self._peaks[recipe]

    def _peak(self, recipe: Recipe) -> int:
        """A value lives from its node to its last reader. One of unknown shape is as large as its largest input."""
        graph, sizes = self._variant.graph, {name: size for name, (_, size) in self.values(recipe).items()}
        inside: Counter[str] = Counter()
        for name, size in sizes.items():
            if (node := graph.producer.get(name)) and graph.scope[node.name]:
                holder = graph.outermost(node.name).name
                inside[holder] = max(size, inside[holder])
        buffers: dict[str, str] = {}
        spans: dict[str, tuple[int, int]] = {}
        for step, node in enumerate(self._nodes):
            read = [buffers[name] for name in reads(node) if name in buffers]
            spans |= {buffer: (spans[buffer][0], step) for buffer in read}
            for name in filter(None, node.output):
                sizes.setdefault(name, max((sizes.get(other, 0) for other in node.input), default=0))
                if node.op_type not in _VIEWS:
                    buffers[name], spans[name] = name, (step, step)
                elif node.input[0] in buffers:
                    buffers[name] = buffers[node.input[0]]
        kept = {buffers.get(port.name) for port in self._variant.outputs}
        held = np.zeros(len(self._nodes) + 1)
        for name, (first, last) in spans.items():
            held[first : len(held) if name in kept else last + 1] += sizes[name]
        # A branch or a body holds at least a large value and the next.
        held[:-1] += [2 * inside[node.name] for node in self._nodes]
        return int(held.max())

    def growth(self, recipe: Recipe, label: str) -> Growth | None:
        """The largest value that grows faster than this dim, at its first node."""
        if (size := recipe.sizes[label]) < _LEAST_TELLING_SIZE:
            return None
        graph, whole, half = self._variant.graph, self.values(recipe), self.values(recipe.resized({label: size // 2}))
        powers = {
            name: math.log(held / half[name][1], size / (size // 2))
            for name, (_, held) in whole.items()
            if held and name in graph.producer and name in half and half[name][1]
            if math.prod(half[name][0]) >= size // 2  # a handful of elements can double by rounding
        }
        if not (steep := [name for name, power in powers.items() if power > _SUPERLINEAR]):
            return None
        node = graph.producer[name := max(steep, key=lambda name: whole[name][1])]
        return Growth(round(powers[name]), self._variant.working.user_name(node.name), node.op_type, whole[name][0])
