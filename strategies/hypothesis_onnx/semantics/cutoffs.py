"""Finds where a graph reads only the start of a dynamic axis, because tracing turned its length into a constant.

A traced Python loop becomes one Gather or Slice for each step, and `max_pool1d(x, x.size(2))` gets a fixed kernel. A
longer input still runs, but its end is left out. Three healthy habits look similar, and are no cutoff:

- A head reads one position, such as the first token. That is a single pick, and a cutoff takes a series.
- A model truncates its input to a maximum length. That is a single Slice, which no graph can tell from a traced one.
- A window that slides with a stride drops a remainder. It has many windows, and a baked pool has only one.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import onnx

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import SHAPE_READERS, Graph, attribute, int_attribute
from hypothesis_onnx.ops import Trait, has_any_trait, has_trait
from hypothesis_onnx.semantics.batch import BatchFlow
from hypothesis_onnx.semantics.fixed_reads import FixedRead, fixed_reads, may_read_fixed_places, reach_of
from hypothesis_onnx.semantics.values import Cutoff, CutoffKind
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, at_least, at_most, equal
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.simplify import is_impossible
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, has_unknown, variable, variables
from hypothesis_onnx.shapes.tensors import Shape, Tensor

# Smaller windows are the usual way to downsample, even where only one of them fits.
_LEAST_BAKED_WINDOW = 4
# Two picks may well be two special tokens, so it takes this many to be sure of a loop wherever it stands.
_LEAST_SURE_STEPS = 3
# The steps of a loop are compared over this many nodes.
_COMPARED_NODES = 3
# Hardly any other size in a graph is equal to this one.
_UNLIKELY_BATCH = 23
_MAKES_A_VIEW: tuple[Trait, ...] = ("rearranges", "picks positions", "casts", "copies")


class _Bound(NamedTuple):
    """A node takes account of only the first `reach` entries along an axis of a value."""

    node: str
    kind: CutoffKind
    value: str
    axis: int
    reach: int
    steps: int = 1
    # With fewer entries, the node works on some that are not there.
    needs: int = 1
    # A pool's further windows are used too, at the sizes at which the graph takes them.
    resumes: bool = False


def find_cutoffs(graph: Graph, space: Space, analysis: Analysis, rows: BatchFlow | None) -> list[Cutoff]:
    """Return the first cutoff of each dim that can be longer than the graph reads.

    The batch is left out, since rows that get lost show in the shapes of the outputs or in the check of mixing.
    """
    batch = rows.dim if rows and rows.basis is not Basis.GUESSED else None
    finder = _Finder(graph, space, analysis, batch)
    found: list[Cutoff] = []
    with contextlib.suppress(TooComplexError):
        for bound in (*finder.series(), *finder.baked_windows()):
            if cutoff := finder.cutoff_for(bound):
                found.append(cutoff)
        # A loop may have no use for one input's last step. The length that it was traced with is one that runs.
        found.sort(key=lambda each: (not each.is_traced, not finder.runs_within(each), each.longest))
    first: dict[str, Cutoff] = {}
    for cutoff in found:
        first.setdefault(cutoff.dim, cutoff)
    return list(first.values())


class _Finder:
    """Looks for cutoffs in `graph`, using the shapes in `analysis`, and states them in the dims of `space`.

    The dim called `batch` and the dims of caches are not looked at.
    """

    def __init__(self, graph: Graph, space: Space, analysis: Analysis, batch: str | None) -> None:
        self._graph, self._space, self._analysis = graph, space, analysis
        self._batch = batch
        self._dims = {label for label, dim in space.dims.items() if label != batch and dim.kind != "cache"}

    # Sizes.

    def _shape(self, value: str) -> Shape:
        """Return the shape of a value, or () unless all paths that compute it agree."""
        shapes = {path.tensors[value].shape for path in self._analysis.paths if value in path.tensors}
        return (shapes.pop() or ()) if len(shapes) == 1 else ()

    def _dim_of(self, size: Size) -> str | None:
        """Return the one dim that a size follows, if a cutoff of that dim would matter."""
        names = variables(self._space.free(size))
        return min(names) if len(names) == 1 and names <= self._dims else None

    def _can_run(self, condition: Condition) -> bool:
        """Whether the graph may run at some sizes that meet a condition."""
        runs = self._space.free_condition(self._analysis.formula)
        return not is_impossible(self._space.free_condition(condition), runs, self._space.least)

    def runs_within(self, cutoff: Cutoff) -> bool:
        """Whether the graph may run on an input that is short enough to be read to its end."""
        return self._can_run(at_most(variable(cutoff.dim), cutoff.longest))

    def cutoff_for(self, bound: _Bound) -> Cutoff | None:
        """Tell a bound in terms of the inputs. None if no input that runs gets past it."""
        space, size = self._space, self._shape(bound.value)[bound.axis]
        dim = self._dim_of(size)
        covered = size_set(space.free_condition(at_most(size, bound.reach))) if dim else None
        if dim is None or not covered or covered.end is None:
            return None
        sources = self._graph.ancestors([bound.value], by_value=True)
        axes = {axis.input: axis.position for axis in space.axes_of(dim) if axis.input in sources}
        if not axes or not self._can_run(at_least(variable(dim), covered.end + 1)):
            return None
        too_short = size_set(space.free_condition(at_most(size, bound.needs - 1))) if bound.needs > 1 else None
        shortest = None
        if too_short and too_short.end is not None and self._can_run(at_most(variable(dim), too_short.end)):
            shortest = min(too_short.end + 1, covered.end)
        one_more = size_set(space.free_condition(at_most(size, bound.reach + 1)))
        stride = max(1, one_more.end - covered.end) if one_more and one_more.end else 1
        return Cutoff(
            bound.node, bound.kind, dim, covered.end, shortest, axes, bound.reach, bound.steps, stride, bound.resumes
        )

    # Series of picks.

    def series(self) -> Iterator[_Bound]:
        """Yield each dynamic axis of which a series of constant picks reads the start."""
        # A step such as `x[:, None, i]` or `x[:, 0, i]` makes its own view of the tensor before it picks from that.
        views: dict[tuple[Hashable, int], list[str]] = {}
        reads_of: dict[tuple[Hashable, int], list[FixedRead]] = {}
        for value in list(self._graph.consumers):
            for read in self._fixed_reads(value):
                key = self._view_key(value), read.axis
                views.setdefault(key, []).append(value)
                reads_of.setdefault(key, []).append(read)
        for key, reads in reads_of.items():
            (_, axis), values = key, list(dict.fromkeys(views[key]))
            reach = reach_of(reads)
            kind = self._kind_of_series(values, axis, reads) if reach else None
            if reach and kind:
                last = max(reads, key=lambda read: max(span.stop for span in read.spans))
                spans = {span for read in reads for span in read.spans}
                needs = 1 if kind == "picks" else max(span.start for span in spans) + 1
                yield _Bound(last.node.name, kind, values[0], axis, reach, len(spans), needs)

    def _view_key(self, value: str) -> Hashable:
        """Return what is equal for values that are the same view of one tensor, though other nodes make them."""
        node = self._graph.producer.get(value)
        if node is None or len(node.output) != 1 or not has_any_trait(node, *_MAKES_A_VIEW):
            return value
        settings = tuple(map(self._weight_key, node.input[1:]))
        if not node.input or None in settings:
            return value
        attributes = tuple(each.SerializeToString() for each in node.attribute)
        return node.op_type, attributes, settings, self._view_key(node.input[0])

    def _fixed_reads(self, value: str) -> Iterator[FixedRead]:
        """Yield the reads at constant positions along those axes of a value that follow a dim."""
        for node, slot in self._graph.consumers.get(value, ()):
            if slot != 0 or not may_read_fixed_places(node):
                continue
            shape = self._shape(value)
            if all(isinstance(size, int) for size in shape):
                return
            for read in fixed_reads(self._graph, node, len(shape)):
                if self._dim_of(shape[read.axis]):
                    yield read

    def _kind_of_series(self, views: list[str], axis: int, reads: list[FixedRead]) -> CutoffKind | None:
        """Say whether some reads are the steps of a loop, or other picks that leave out the rest, or harmless."""
        if any(read.is_in_a_loop for read in reads):
            return "loop"
        is_loop = self._are_alike(reads)
        if is_loop and len(reads) >= _LEAST_SURE_STEPS:
            return "unrolled"
        value = views[0]
        dim = self._dim_of(self._shape(value)[axis])
        # Several views have a source that other nodes may read too, so only a sure loop counts there.
        if len(views) > 1 or not self._is_read_only_by(value, reads) or not self._keeps_positions_apart(value, dim):
            return None
        if is_loop:
            return "unrolled"
        # Slices that overlap are views of one truncated input.
        slices = sorted(
            {span for read in reads if read.node.op_type == "Slice" for span in read.spans}, key=lambda span: span.start
        )
        overlap = any(earlier.stop > later.start for earlier, later in itertools.pairwise(slices))
        return None if overlap else "picks"

    def _is_read_only_by(self, value: str, reads: list[FixedRead]) -> bool:
        """Whether nothing else sees the elements of a value."""
        graph = self._graph
        if graph.aliases.get(value) or any(output.name == value for output in graph.model.graph.output):
            return False
        readers = {read.reader for read in reads}
        return all(node.name in readers or node.op_type in SHAPE_READERS for node, _ in graph.consumers[value])

    def _keeps_positions_apart(self, value: str, dim: str | None) -> bool:
        """Whether nothing on the way to a value gathers the whole axis into its first positions, as attention does.

        If something does, the first positions speak for all, and reading only those leaves nothing out.
        """
        graph = self._graph
        sources = self._space.inputs_of(dim or "")
        for name in graph.ancestors([value], by_value=True) & graph.descendants(sources, by_value=True):
            node = graph.producer.get(name)
            if node is None:
                continue
            if has_trait(node, "attends") or has_trait(node, "recurrent") or has_trait(node, "runs subgraph"):
                return False
            if sum(self._dim_of(size) == dim for size in self._shape(name)) != 1:
                return False
        return True

    def _are_alike(self, reads: list[FixedRead]) -> bool:
        """Whether most picks go through nodes of their own that do the same, with the same weights.

        The first step of a loop often differs, since what it does with the initial state was folded away.
        """
        treatments = {}
        for read in reads:
            if first := self._next_computation(read.node):
                treatments[first.name] = self._treatment(first)
        commonest = max(Counter(treatments.values()).values(), default=0)
        return commonest >= max(2, len(reads) // 2)

    def _next_computation(self, node: onnx.NodeProto) -> onnx.NodeProto | None:
        """Return the first node that computes something from this one's result.

        Nodes that only move, cast or copy are passed over, so that the steps of a loop are compared by their real work.
        """
        while True:
            users = [user for user, _ in self._graph.consumers.get(node.output[0], ())]
            users = [user for user in users if user.output and user.op_type not in SHAPE_READERS]
            if not users:
                return None
            node = users[0]
            if not any(has_trait(node, trait) for trait in ("rearranges", "casts", "copies")):
                return node

    def _treatment(self, first: onnx.NodeProto) -> Hashable:
        """Describe the operators from a node on, up to the first that has weights, and those weights.

        Picks with equal descriptions are treated alike, as the steps of an unrolled loop are.
        """
        operators: list[str] = []
        node: onnx.NodeProto | None = first
        while node and len(operators) < _COMPARED_NODES:
            operators.append(node.op_type)
            weights = tuple(filter(None, map(self._weight_key, node.input)))
            if weights and has_trait(node, "multiplies"):
                return tuple(operators), weights
            if has_trait(node, "gathers") and (table := self._weight_key(node.input[0])):
                return tuple(operators), table
            node = self._next_computation(node)
        return tuple(operators)

    def _weight_key(self, name: str) -> Hashable:
        """Return what is equal for two uses of one constant, or None for a computed value.

        The steps of an unrolled loop share their weights, though each may hold a copy under its own name.
        """
        graph = self._graph
        while name in graph.producer and has_trait(graph.producer[name], "copies"):
            name = graph.producer[name].input[0]
        numbers = graph.constant(name)
        if numbers is not None:
            return numbers.tobytes()
        return name if name in graph.tensors else None

    # Pools.

    def baked_windows(self) -> Iterator[_Bound]:
        """Yield each axis along which only the first window of a pool is ever used."""
        pools = [node for node in self._graph.model.graph.node if is_plain_pool(node)]
        single: list[tuple[_Bound, list[int]]] = []
        sliding = []
        for pool in pools:
            kernel = list(attribute(pool, "kernel_shape"))
            for bound in self._first_windows(pool, kernel):
                has_several = at_least(self._shape(pool.output[0])[bound.axis], 2)
                if self._reads_only_first_window(pool, bound.axis):
                    single.append((bound, kernel))
                elif self._is_an_accident(has_several):
                    single.append((bound._replace(resumes=self._can_run(has_several)), kernel))
                else:
                    sliding.append((bound.axis, kernel))
        for bound, kernel in single:
            if (bound.axis, kernel) not in sliding:  # otherwise it is the last of several stages that downsample
                yield bound

    def _first_windows(self, pool: onnx.NodeProto, kernel: list[int]) -> Iterator[_Bound]:
        """Yield how far a pool's first window reaches, along each dynamic axis on which it is large."""
        shape = self._shape(pool.input[0])
        if len(shape) != len(kernel) + 2 or len(self._shape(pool.output[0])) != len(shape):
            return
        for axis, span in enumerate(kernel, 2):
            if span >= _LEAST_BAKED_WINDOW and self._dim_of(shape[axis]):
                # Some kernels divide by the size of the window, even where the input is smaller.
                counts_empty_places = bool(int_attribute(pool, "count_include_pad"))
                yield _Bound(pool.name, "window", pool.input[0], axis, span, needs=span if counts_empty_places else 1)

    def _reads_only_first_window(self, pool: onnx.NodeProto, axis: int) -> bool:
        result = pool.output[0]
        firsts = [read for read in self._fixed_reads(result) if read.axis == axis and read.spans == (range(1),)]
        return bool(firsts) and self._is_read_only_by(result, firsts)

    def _is_an_accident(self, has_several: Condition) -> bool:
        """Whether the graph works only where a pool has one window, and at most happens to run where it has several.

        Such a pool was meant to cover the whole axis, and its kernel is the length that was traced.
        """
        if has_several == TRUE:
            return False
        # A `view(-1, channels)` takes further windows without an error, and makes more rows of them.
        ordinary = [self._one_row_for_each_sample()]
        if self._batch:  # further windows may also fit by chance, where there are as many as samples or channels
            ordinary.append(equal(variable(self._batch), _UNLIKELY_BATCH))
        has_several &= all_of(filter(self._can_run, ordinary))
        return not self._can_run(has_several)

    def _one_row_for_each_sample(self) -> Condition:
        """Return the sizes at which each axis of an output that is declared as the batch is as long as the batch."""
        parts = []
        for output, path in itertools.product(self._graph.model.graph.output, self._analysis.paths):
            shape = path.tensors.get(output.name, Tensor()).shape or ()
            for declared, size in zip(output.type.tensor_type.shape.dim, shape, strict=False):
                if self._batch and declared.dim_param == self._batch and not has_unknown(size):
                    parts.append(~path.condition | equal(size, variable(self._batch)))
        return all_of(parts)


def is_plain_pool(node: onnx.NodeProto) -> bool:
    """Whether this is a pool as tracing writes one for a whole axis: with no padding, and no gaps in its window."""
    if not has_trait(node, "slides window") or has_trait(node, "convolves") or not node.input or not node.output:
        return False
    kernel, pads, dilations = (
        attribute(node, "kernel_shape"),
        attribute(node, "pads", []),
        attribute(node, "dilations", []),
    )
    if not all(isinstance(each, list) for each in (kernel, pads, dilations)) or int_attribute(node, "ceil_mode"):
        return False
    pads_by_itself = attribute(node, "auto_pad") in (b"SAME_UPPER", b"SAME_LOWER")
    return not any(pads) and set(dilations) <= {1} and not pads_by_itself
