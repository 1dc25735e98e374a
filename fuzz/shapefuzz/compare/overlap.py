"""Compares a run on a short input with a run on a longer one, which begins or ends with it."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array, Graph, reads
from hypothesis_onnx.ops import has_any_trait, has_trait
from shapefuzz.compare.controls import rounding_explains
from shapefuzz.compare.large_outputs import FOR_TRACES
from shapefuzz.compare.tolerance import Tolerance
from shapefuzz.model.tracing import Tracer, arrays_of, unfold, walk_back
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value


def corner(long: Array, shape: tuple[int, ...], at_end: bool) -> Array:
    """Return the part of a result that belongs to the shorter input: its start or its end along every axis."""
    pairs = zip(long.shape, shape, strict=True)
    return np.asarray(long[tuple(slice(size - part, None) if at_end else slice(part) for size, part in pairs)])


def shared_part(short: Array, long: Array, at_end: bool, extra: int, fixed_length: int | None) -> tuple[Array, Array]:
    """Return the parts of two results that are about the positions which both inputs have.

    The last three arguments are the fields of `Overlap`.
    """
    if fixed_length:
        short = corner(short, tuple(size - extra if size == fixed_length else size for size in short.shape), at_end)
    return short, corner(long, short.shape, at_end)


def fits_inside(short: Array, long: Array) -> bool:
    """Whether two arrays have one rank and type, and the first is nowhere longer than the second."""
    is_alike = short.ndim == long.ndim and short.dtype == long.dtype
    return is_alike and all(part <= size for part, size in zip(short.shape, long.shape, strict=True))


def holds_values_of(whole: Array, part: Array, tolerance: Tolerance) -> bool:
    """Whether each value of the part stands somewhere in the whole."""
    if whole.dtype.kind in "biuO":
        return bool(np.isin(part, whole).all())
    values, wanted = np.sort(whole.astype(np.float64), None), part.astype(np.float64).ravel()
    places = np.searchsorted(values, wanted)
    below, above = values.take(places - 1, mode="clip"), values.take(places, mode="clip")
    with np.errstate(invalid="ignore"):
        nearest = np.where(wanted - below < above - wanted, below, above)
    return not tolerance.differ(wanted, nearest)


class Departure(NamedTuple):
    """The node that makes different results of operands that agree."""

    node: onnx.NodeProto
    # A control has shown that only the rounding of those operands makes the difference.
    is_rounding: bool


class Overlap(NamedTuple):
    """How a short input lies within a longer one, and so which parts of their results must agree."""

    # The short input is the end of the longer one, and not its start.
    at_end: bool
    # How many more positions the longer input has.
    extra: int
    tolerance: Tolerance
    # Set where both inputs have this length, and differ only in what their `extra` positions hold.
    fixed_length: int | None = None

    def shared(self, short: Array, long: Array) -> tuple[Array, Array]:
        return shared_part(short, long, self.at_end, self.extra, self.fixed_length)

    def differs(self, short: Array, long: Array) -> bool:
        """Whether two results differ at the shared positions, by more than the order of their values."""
        return self.tolerance.differ(*self.shared(short, long)) and not self.is_folded(short, long)

    def is_folded(self, short: Array, long: Array) -> bool:
        """Whether the positions share an axis with something else, so that the right values merely stand elsewhere."""
        if self.fixed_length:
            has_room = any(size > self.fixed_length and size % self.fixed_length == 0 for size in short.shape)
            is_confined = short.shape == long.shape and np.mean(short != long) <= self.extra / self.fixed_length
            return has_room and bool(is_confined)
        sizes = zip(short.shape, long.shape, strict=True)
        # The longer input may also have a second row.
        is_plain = all(size - part in (0, self.extra) or (part, size) == (1, 2) for part, size in sizes)
        return not is_plain and holds_values_of(long, short, self.tolerance)

    def lines_up(self, short: Array, long: Array) -> bool:
        """Whether the shapes show where the positions are, so that equal indices mean the same place in both runs."""
        if self.fixed_length:
            return self.fixed_length in short.shape
        grown = {(part, size) for part, size in zip(short.shape, long.shape, strict=False) if part != size}
        return len(grown - {(1, 2)}) <= 1  # the longer input may also have a second row

    def departure(self, variant: Variant, output: str, short: Feed, long: Feed) -> Departure | None:
        """Trace both feeds, and follow a difference in an output upstream to the node that starts it.

        Return None if the traces do not show the difference.
        """
        short_model, long_model = unfold(variant, short), unfold(variant, long)
        in_short = arrays_of(Tracer(short_model, [output], only_fed=True)(short, data=True) or {})
        in_long = arrays_of(Tracer(long_model, [output], only_fed=True)(long, data=True) or {})

        @cache
        def is_bad(name: str) -> bool:
            """Whether an inner value of the short run differs from each of the long run's that could hold it."""
            if name not in in_short:
                return False
            value = in_short[name]
            counterparts = _counterparts(name, in_long, is_same_branch=short_model is long_model)
            others = [other for other in counterparts if fits_inside(value, other)]
            # A size differs between the two runs as a matter of course.
            is_size = name not in short_model.data_values and any(other.shape == value.shape for other in others)
            return bool(others) and not is_size and all(self.differs(value, other) for other in others)

        def lines_up(name: str) -> bool:
            return name not in in_long or self.lines_up(in_short[name], in_long[name])

        graph = short_model.graph
        if output not in graph.producer or not is_bad(output):
            return None
        node = _start_of_difference(graph, output, is_bad, lines_up)
        expected, got = {}, {}
        for name in {*node.input, *node.output} & in_short.keys() & in_long.keys():
            if fits_inside(in_short[name], in_long[name]):
                expected[name], got[name] = self.shared(in_short[name], in_long[name])
        if rounding_explains(short_model, node, expected, got, self.tolerance):
            return Departure(node, is_rounding=True)
        # A difference can fade below the tolerance between two layers that have the same fault.
        for twin in _earlier_twins(graph, node, in_short):
            result = twin.output[0]
            if is_bad(result) and _start_of_difference(graph, result, is_bad, lines_up).name == twin.name:
                return Departure(twin, is_rounding=False)
        return Departure(node, is_rounding=False)


def _start_of_difference(
    graph: Graph, value: str, is_bad: Callable[[str], bool], lines_up: Callable[[str], bool]
) -> onnx.NodeProto:
    """Follow a value that differs upstream, and return the earliest node on the way that is known to differ.

    A Reshape of operands that agree may only seem to differ, because its layout changes with the length. So the nodes
    that move values are passed over from there, up to one whose result can be lined up or one that computes.
    """
    trail = [value]
    while bad := [name for name in reads(graph.producer[trail[-1]]) if name in graph.producer and is_bad(name)]:
        trail.append(bad[0])
    if has_trait(graph.producer[trail[-1]], "rearranges"):
        while len(trail) > 1 and _only_moves(graph.producer[trail[-1]]) and not lines_up(trail[-1]):
            trail.pop()
    return graph.producer[trail[-1]]


def _only_moves(node: onnx.NodeProto) -> bool:
    return has_any_trait(node, "rearranges", "cuts", "extends")


def _earlier_twins(graph: Graph, node: onnx.NodeProto, arrays: Mapping[str, Array]) -> list[onnx.NodeProto]:
    """Return the nodes upstream that stand at this node's place in an earlier layer, the earliest first.

    They have its operator, the shape of its result, and the same operators before and behind them.
    """

    def surroundings(each: onnx.NodeProto) -> object:
        result = each.output[0]
        makers = [graph.producer[name].op_type for name in each.input if name in arrays and name in graph.producer]
        users = [user.op_type for user, _ in graph.consumers.get(result, ())]
        return arrays[result].shape if result in arrays else None, makers, users

    upstream = graph.ancestors(node.input)
    alike = [other for other in graph.nodes.values() if other.op_type == node.op_type and other.output[0] in upstream]
    return [other for other in alike if surroundings(other) == surroundings(node)]


def last_step_departure(
    variant: Variant, output: str, step: Feed, whole: Feed, tolerance: Tolerance
) -> Departure | None:
    """Return the node at which one step first differs from the end of a whole call, or None if no trace shows it.

    The traces hold only a sample of each value, so this works for inputs that are too long for `Overlap.departure`.
    """
    if unfold(variant, step) is not unfold(variant, whole):
        return None
    variant = unfold(variant, step).thinned(FOR_TRACES)
    tracer = Tracer(variant, [output], only_fed=True)
    in_step, in_whole = tracer(step, data=True) or {}, tracer(whole, data=True) or {}

    bad: set[str] = set()
    for node in variant.model.graph.node:
        for name in variant.data_values.intersection(node.output, in_step, in_whole):
            differs = _last_steps_differ(in_step[name], in_whole[name], tolerance)
            # A value that cannot be lined up is taken to be as good as those that it was made of.
            if differs or (differs is None and not bad.isdisjoint(reads(node))):
                bad.add(name)
    first = walk_back(variant, output, bad.__contains__) if output in bad else None
    return Departure(first, is_rounding=False) if first else None


def _last_steps_differ(step: Value, whole: Value, tolerance: Tolerance) -> bool | None:
    """Whether a value of one step differs from the end of its namesake in the whole call.

    None if they cannot be lined up. For that, each axis must be as long in both runs, or hold just the one step.
    """
    if not isinstance(step.data, np.ndarray) or not isinstance(whole.data, np.ndarray):
        return None
    if not fits_inside(step.data, whole.data):
        return None
    if any(part not in (1, size) for part, size in zip(step.shape or (), whole.shape or (), strict=True)):
        return None
    return tolerance.differ(step.data, corner(whole.data, step.data.shape, at_end=True))


def _counterparts(name: str, arrays: Mapping[str, Array], is_same_branch: bool) -> list[Array]:
    """A value's namesake in the other run. If that took another branch, which has other names, any value may be it."""
    if name in arrays:
        return [arrays[name]]
    return [] if is_same_branch else list(arrays.values())
