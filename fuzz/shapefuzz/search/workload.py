"""How much work and memory a case takes, from the symbolic shapes. No clock enters, so plans are the same anywhere."""

import math
from collections import Counter, defaultdict
from collections.abc import Container
from functools import cached_property
from typing import NamedTuple

import onnx

from hypothesis_onnx.analysis import Analysis, Path
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.shapes.sizes import Size, evaluate, has_unknown
from shapefuzz.core.settings import Settings

# With no flags: how long a search may take, and the estimated seconds of the largest case that need not be run.
DEFAULT_SECONDS = 30.0
DEFAULT_CASE_SECONDS = 0.5
# Under --time, one case may take this share of it.
_CASE_SHARE = 0.25
# What each thing takes on one core of a laptop, in seconds. Only the ratios matter much.
_CASE, _NODE, _FED_INPUT = 4e-4, 1.5e-6, 4e-5
_ELEMENT, _FED_ELEMENT, _PRODUCT, _WEIGHT_BYTE = 1e-9, 1e-8, 2.5e-11, 1e-10
# A size that the data decide, such as a number of detections.
_UNKNOWN_SIZE = 100
# A value of unknown shape is taken to have this many elements for each one that is fed, or this many places for a
# weight to be applied at for each step of the longest dim.
_UNKNOWN_GROWTH = 32
_FLOAT_BYTES = 4
# Attention grows with the square of a length, and nothing healthy grows this much beyond that.
_OUT_OF_LINE = 1000


class Workload(NamedTuple):
    seconds: float
    # A lower bound: the feed and the largest value.
    memory: int


class _Terms(NamedTuple):
    """Of one path: seconds for each element of each shape, and the weights of the nodes whose shapes are unknown."""

    known: dict[tuple[Size, ...], float]
    unknown_nodes: int
    unknown_weights: int


def feed_bytes(space: Space, recipe: Recipe, only: Container[str] | None = None) -> int:
    shapes = space.shapes(recipe)
    ports = [port for port in space.inputs if only is None or port.name in only]
    return sum(math.prod(shapes[port.name]) * port.dtype.itemsize for port in ports)


class Workloads:
    def __init__(self, space: Space, analysis: Analysis, graph: Graph, weight_bytes: int, bases: list[Recipe]) -> None:
        self._space, self._analysis, self._graph = space, analysis, graph
        self._fixed = _CASE + _NODE * len(graph.nodes) + _FED_INPUT * len(space.inputs) + _WEIGHT_BYTE * weight_bytes
        self._known: dict[object, Workload] = {}
        self._bases = {base: self._estimate(base) for base in bases}

    def __call__(self, recipe: Recipe) -> Workload:
        key = tuple(recipe.sizes.items()), self._space.branch(recipe)
        if key not in self._known:
            self._known[key] = self._in_line(recipe, self._estimate(recipe))
        return self._known[key]

    def is_affordable(self, recipe: Recipe, settings: Settings, runs: float = 1) -> bool:
        """Whether a search can afford so many runs of a case. It always can if that costs little more than a base."""
        allowed = max(DEFAULT_CASE_SECONDS, (settings.time or 0) * _CASE_SHARE) / runs
        smallest = min((self(base).seconds for base in self._bases), default=0)
        return self(recipe).seconds <= max(min(settings.timeout / 2, allowed), 2 * smallest / max(1, runs))

    def _in_line(self, recipe: Recipe, work: Workload) -> Workload:
        """Work that the input's size does not explain may be a fault, so it is no reason to skip the case."""
        for base, usual in self._bases.items():
            growth = math.prod(max(1, size / max(1, base.sizes[name])) for name, size in recipe.sizes.items())
            if work.seconds < _OUT_OF_LINE * growth**2 * usual.seconds:
                return work
        return next(iter(self._bases.values()), work)

    def _estimate(self, recipe: Recipe) -> Workload:
        point, elements = self._space.point(recipe), self._space.elements(recipe)
        paths = self._analysis.paths
        terms = self._terms[next((path for path in paths if path.condition.holds(point)), paths[0])]
        values = defaultdict(lambda: _UNKNOWN_SIZE, point)
        sizes = {size: _value(size, values) for size in {size for shape in terms.known for size in shape}}
        counts = {shape: math.prod(sizes[size] for size in shape) for shape in terms.known}
        seconds = self._fixed + _FED_ELEMENT * elements + sum(terms.known[s] * count for s, count in counts.items())
        steps = math.prod(sorted(max(1, size) for size in recipe.sizes.values())[-2:])
        seconds += _UNKNOWN_GROWTH * _ELEMENT * terms.unknown_nodes * min(elements, steps)
        seconds += _UNKNOWN_GROWTH * _PRODUCT * terms.unknown_weights * max(recipe.sizes.values(), default=1)
        largest = max((counts[shape] for shape in self._values & counts.keys()), default=0)
        return Workload(seconds, feed_bytes(self._space, recipe) + _FLOAT_BYTES * largest)

    @cached_property
    def _values(self) -> set[tuple[Size, ...]]:
        """The shapes of the floats that are computed, where no data decide them."""
        tensors = (tensor for path in self._analysis.paths for tensor in path.tensors.values())
        shapes = {tensor.shape for tensor in tensors if tensor.element_type == onnx.TensorProto.FLOAT}
        return {s for s in shapes if s and not all(isinstance(n, int) for n in s) and not any(map(has_unknown, s))}

    @cached_property
    def _terms(self) -> dict[Path, _Terms]:
        return {path: self._terms_of(path) for path in self._analysis.paths}

    def _terms_of(self, path: Path) -> _Terms:
        known: defaultdict[tuple[Size, ...], float] = defaultdict(float)
        unknown: Counter[str] = Counter()
        for node in self._graph.nodes.values():
            if node.op_type == "Constant" or not node.output or (made := path.tensors.get(node.output[0])) is None:
                continue
            first, second = (getattr(path.tensors.get(name), "shape", None) for name in [*node.input, "", ""][:2])
            convolves = has_trait(node, "convolves")
            is_product = convolves or has_trait(node, "multiplies matrices")
            if made.shape is None:
                weights = (self._graph.tensors[name] for name in node.input if name in self._graph.tensors)
                unknown.update(nodes=1, weights=is_product * sum(math.prod(weight.dims) for weight in weights))
                continue
            known[made.shape] += _ELEMENT
            if is_product and first and second:
                known[(*made.shape, *(second[1:] if convolves else first[-1:]))] += _PRODUCT
        return _Terms(known, unknown["nodes"], unknown["weights"])


def _value(size: Size, values: defaultdict[str, int]) -> int:
    """A size may mean nothing where an earlier node fails."""
    try:
        return max(0, int(evaluate(size, values)))
    except (ArithmeticError, ValueError):
        return 0
