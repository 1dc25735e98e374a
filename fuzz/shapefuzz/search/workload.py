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
from hypothesis_onnx.shapes.sizes import Expr, Size, evaluate, has_unknown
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
# All such sizes of one shape together. Where the analysis has lost every axis, most of them are in fact small.
_MOST_UNKNOWN_ENTRIES = _UNKNOWN_SIZE**2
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


# The axes of a shape whose sizes vary.
_Axes = tuple[Expr, ...]


class _Terms(NamedTuple):
    """What the nodes of one path cost. Shapes that differ only in their fixed sizes are counted together."""

    # The seconds that are spent on all such shapes, if each axis that varies has a size of 1.
    seconds: dict[_Axes, float]
    # The most elements that a computed float has then. Those whose sizes the data decide are left out.
    elements: dict[_Axes, int]
    # Each size that stands in these shapes.
    sizes: frozenset[Expr]
    # Those of them that the analysis could not work out.
    unknown_sizes: frozenset[Expr]
    # How many nodes have an unknown shape, and how many weights those multiply by.
    unknown_nodes: int
    unknown_weights: int


def feed_bytes(space: Space, recipe: Recipe, only: Container[str] | None = None) -> int:
    shapes = space.shapes(recipe)
    ports = [port for port in space.inputs if only is None or port.name in only]
    return sum(math.prod(shapes[port.name]) * port.dtype.itemsize for port in ports)


class Workloads:
    """Estimates what a recipe costs.

    `bases` are small recipes that are known to run. A case that costs little more than the cheapest of them is always
    affordable, and an estimate that is far out of line with them is replaced by a base's.
    """

    def __init__(self, space: Space, analysis: Analysis, graph: Graph, weight_bytes: int, bases: list[Recipe]) -> None:
        self._space, self._analysis, self._graph = space, analysis, graph
        self._fixed = _CASE + _NODE * len(graph.nodes) + _FED_INPUT * len(space.inputs) + _WEIGHT_BYTE * weight_bytes
        self._known: dict[object, Workload] = {}
        self._bases = {base: self._estimate(base) for base in bases}
        self._smallest = min((self(base).seconds for base in bases), default=0)

    def __call__(self, recipe: Recipe) -> Workload:
        key = tuple(recipe.sizes.items()), self._space.branch(recipe)
        if key not in self._known:
            self._known[key] = self._in_line(recipe, self._estimate(recipe))
        return self._known[key]

    def is_affordable(self, recipe: Recipe, settings: Settings, runs: float = 1) -> bool:
        """Whether a search can afford so many runs of a case. It always can if that costs little more than a base."""
        allowed = max(DEFAULT_CASE_SECONDS, (settings.time or 0) * _CASE_SHARE) / runs
        return self(recipe).seconds <= max(min(settings.timeout / 2, allowed), 2 * self._smallest / max(1, runs))

    def _in_line(self, recipe: Recipe, work: Workload) -> Workload:
        """Return the estimate, or that of the first base if it is far more than the input's growth explains.

        Such work may itself be a fault, so it must be no reason to skip the case.
        """
        for base, usual in self._bases.items():
            growth = math.prod(max(1, size / max(1, base.sizes[name])) for name, size in recipe.sizes.items())
            if work.seconds < _OUT_OF_LINE * growth**2 * usual.seconds:
                return work
        return next(iter(self._bases.values()), work)

    def _estimate(self, recipe: Recipe) -> Workload:
        """Return a recipe's seconds and bytes, by putting its sizes into the terms of the path that it takes.

        Nodes whose shapes are not known get a rough allowance. The bytes are the feed and the largest float tensor.
        """
        point, elements = self._space.point(recipe), self._space.elements(recipe)
        paths = self._analysis.paths
        terms = self._terms[next((path for path in paths if path.condition.holds(point)), paths[0])]
        values = defaultdict(lambda: _UNKNOWN_SIZE, point)
        sizes = {size: _value(size, values) for size in terms.sizes}
        seconds = self._fixed + _FED_ELEMENT * elements
        largest = 0
        for axes, seconds_each in terms.seconds.items():
            unknown = math.prod([sizes[size] for size in axes if size in terms.unknown_sizes])
            known = math.prod([sizes[size] for size in axes if size not in terms.unknown_sizes])
            count = known * min(unknown, _MOST_UNKNOWN_ENTRIES)
            seconds += seconds_each * count
            largest = max(largest, terms.elements.get(axes, 0) * count)
        steps = math.prod(sorted(max(1, size) for size in recipe.sizes.values())[-2:])
        seconds += _UNKNOWN_GROWTH * _ELEMENT * terms.unknown_nodes * min(elements, steps)
        seconds += _UNKNOWN_GROWTH * _PRODUCT * terms.unknown_weights * max(recipe.sizes.values(), default=1)
        return Workload(seconds, feed_bytes(self._space, recipe) + _FLOAT_BYTES * largest)

    @cached_property
    def _terms(self) -> dict[Path, _Terms]:
        return {path: self._terms_of(path) for path in self._analysis.paths}

    def _terms_of(self, path: Path) -> _Terms:
        """Sum up the cost of a path's nodes by their dynamic sizes, so that no estimate has to walk the graph again.

        Each node costs in proportion to its result. A product or a convolution costs for each multiplication as well.
        """
        seconds: defaultdict[_Axes, float] = defaultdict(float)
        elements: defaultdict[_Axes, int] = defaultdict(int)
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
            axes, fixed = _split(made.shape)
            seconds[axes] += _ELEMENT * fixed
            if made.element_type == onnx.TensorProto.FLOAT and axes and not any(map(has_unknown, axes)):
                elements[axes] = max(elements[axes], fixed)
            if is_product and first and second:
                summed_over = second[1:] if convolves else first[-1:]
                axes, fixed = _split((*made.shape, *summed_over))
                seconds[axes] += _PRODUCT * fixed
        sizes = frozenset(size for axes in seconds for size in axes)
        unknown_sizes = frozenset(filter(has_unknown, sizes))
        return _Terms(dict(seconds), dict(elements), sizes, unknown_sizes, unknown["nodes"], unknown["weights"])


def _split(shape: tuple[Size, ...]) -> tuple[_Axes, int]:
    """Return the axes of a shape that vary, and the product of the others."""
    axes = tuple(sorted(size for size in shape if isinstance(size, Expr)))
    return axes, math.prod(max(0, size) for size in shape if isinstance(size, int))


def _value(size: Size, values: defaultdict[str, int]) -> int:
    """Evaluate a size for an estimate. One that means nothing here, since an earlier node fails, counts as 0."""
    try:
        return max(0, int(evaluate(size, values)))
    except (ArithmeticError, ValueError):
        return 0
