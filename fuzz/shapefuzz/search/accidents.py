"""Sizes at which a graph runs only by accident. Nothing suggests that its numbers are right there.

An axis of 1 may be stretched to a size that it was meant to have. A pool may hang over its input. Or two dims make up
for each other, so that weights which were made for 14 x 14 features also fit 4 x 49.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph, attribute
from hypothesis_onnx.ops import has_trait, nodes_with
from hypothesis_onnx.semantics.cutoffs import is_plain_pool
from hypothesis_onnx.shapes.conditions import Condition, all_of, at_least, at_most, equal
from hypothesis_onnx.shapes.integer_forms import in_integers
from hypothesis_onnx.shapes.refusals import NoBroadcast
from hypothesis_onnx.shapes.sizes import Extreme, Size, TooComplexError, atoms, product, variable, variables
from hypothesis_onnx.shapes.solver import solve
from hypothesis_onnx.shapes.tensors import Shape, Tensor

# A dim is followed this far past twice the larger of the two, which reaches the next block of any usual stride.
_REACH = 256
# Of more sizes than this, evenly spaced ones are tried. A table of two dims then takes a few milliseconds.
_MOST_SIZES = 512
# A pool that is written with a fixed window mostly halves its input, with a window of 2 or 3.
_WIDEST_USUAL_WINDOW = 3
# The least size at which every pool's window fits is sought below this one.
_LARGEST_SIZE_TRIED = 2**16


class Agreement(NamedTuple):
    """Two sizes that a node broadcasts against each other are equal, wherever a run gets to that node."""

    dims: frozenset[str]
    condition: Condition


def agreements(analysis: Analysis, space: Space) -> list[Agreement]:
    """Return an agreement for each pair of sizes that is meant to be equal, though one of them may also be 1.

    That is a dynamic size beside a fixed one, or two sizes that are computed from the same dims. Between other dims,
    such as the batches of two inputs, broadcasting may be the very purpose.
    """
    found = []
    for guard in analysis.guards:
        for _, refusal in guard.explanations:
            if not isinstance(refusal, NoBroadcast):
                continue
            with contextlib.suppress(TooComplexError):
                for first, second in _meant_to_be_equal(refusal, space):
                    condition = in_integers(~space.free_condition(guard.path) | equal(first, second))
                    found.append(Agreement(variables(first) | variables(second), condition))
    return list(dict.fromkeys(found))


def _meant_to_be_equal(refusal: NoBroadcast, space: Space) -> Iterator[tuple[Size, Size]]:
    """Yield the pairs of sizes that meet on one axis of a broadcast, where neither is meant to be stretched.

    That is a dynamic size beside a fixed one other than 1, or two sizes that are computed from the same dims.
    """
    for column in itertools.zip_longest(*map(reversed, refusal.shapes), fillvalue=1):
        sizes = dict.fromkeys(space.free(size) for size in column)
        for first, second in itertools.combinations([size for size in sizes if size != 1], 2):
            dims = {variables(size) for size in (first, second) if variables(size)}
            is_alike = len(dims) == 1 or _is_clamped(first, second) or _is_clamped(second, first)
            if is_alike and all(names <= space.dims.keys() for names in dims):
                yield first, second


def _is_clamped(size: Size, length: Size) -> bool:
    """Whether a size follows a length until a table ends, as that of `table[past : past + length]` does."""
    has_an_end = any(isinstance(atom, Extreme) and atom.function == "min" for atom in atoms(size))
    return has_an_end and bool(variables(length)) and variables(length) < variables(size)


def traded_dims(condition: Condition, point: Mapping[str, int], space: Space) -> tuple[str, ...]:
    """Return two dims that make up for each other under a condition that holds at this point, or else nothing.

    They do if one may grow while the other shrinks, though neither change is allowed by itself. A limit such as
    `past + new <= 448` is not of this kind, since either dim may shrink alone. Nor is `(a + b) % 2 == 0`, which fixes
    no size, since both may grow.
    """
    for grown, shrunk in itertools.permutations(space.dims, 2):
        is_coupled = any({grown, shrunk} <= comparison.variables for comparison in condition.comparisons)
        if not is_coupled:
            continue
        own = all_of(part for part in condition.conjuncts if not part.variables.isdisjoint((grown, shrunk)))
        farthest = 2 * max(point[grown], point[shrunk]) + _REACH
        smaller = _refused_alone(own, point, shrunk, range(1, point[shrunk]))
        larger = _refused_alone(own, point, grown, range(point[grown] + 1, farthest))
        both: dict[str, Any] = {**point, grown: larger[:, None], shrunk: smaller[None, :]}
        is_traded_nearby = larger.size and smaller.size and np.any(own.evaluate(both))
        if not is_traded_nearby and not _is_traded_far_away(own, point, grown, shrunk):
            continue
        far = np.arange(farthest, farthest + _REACH, dtype=np.int64)
        both = {**point, grown: far[:, None], shrunk: far[None, :]}
        if not np.any(own.evaluate(both)):
            return tuple(label for label in space.dims if label in (grown, shrunk))
    return ()


def _is_traded_far_away(condition: Condition, point: Mapping[str, int], grown: str, shrunk: str) -> bool:
    """Whether the solver finds that one dim may grow if the other shrinks, however far apart the two shapes are.

    An area of 25 cells has no other shape near 5 x 5. The next is 1 x 25.
    """
    if all(comparison.size.degree < 2 for comparison in condition.comparisons):
        return False
    with contextlib.suppress(TooComplexError):
        pair = condition.substitute({name: size for name, size in point.items() if name not in (grown, shrunk)})
        moves = at_least(variable(grown), point[grown] + 1) & at_most(variable(shrunk), point[shrunk] - 1)
        neither_alone = all_of(~pair.substitute({kept: point[kept]}) for kept in (grown, shrunk))
        return solve(pair & moves & neither_alone) is not None
    return False


def _refused_alone(condition: Condition, point: Mapping[str, int], label: str, sizes: range) -> NDArray[np.int64]:
    """Return those of the sizes at which the condition fails, if no other dim changes.

    If a change of a second dim makes one of them run, the two dims make up for each other.
    """
    # An odd step comes to every remainder by a stride of 2, 4, 8 and so on.
    step = (len(sizes) // _MOST_SIZES) | 1
    tried = np.arange(sizes.start, sizes.stop, step, dtype=np.int64)
    changed: dict[str, Any] = {**point, label: tried}
    holds = np.broadcast_to(condition.evaluate(changed), tried.shape).astype(bool)
    return np.compress(~holds, tried)


def is_one_area(condition: Condition, dims: tuple[str, ...], graph: Graph, batch: str | None) -> bool:
    """Whether two traded dims count only as the area of one feature map, as the patches of a transformer do.

    The source model then treats every shape of that area as the export does. It need not where several areas add up,
    where a pool has a wide window, since that may have been computed from the traced shape, or where a third dim such
    as a video's frames can be traded too.
    """
    for comparison in condition.comparisons:
        if set(dims) <= comparison.variables:
            areas = [monomial for monomial, _ in comparison.size.terms if len(monomial) > 1]
            if len(areas) != 1 or len(comparison.variables - {batch}) > len(dims):
                return False
    pools = [node for node in nodes_with(graph, "slides window") if not has_trait(node, "convolves")]
    return all(max(attribute(pool, "kernel_shape", [1])) <= _WIDEST_USUAL_WINDOW for pool in pools)


def least_for_windows(graph: Graph, analysis: Analysis, space: Space, label: str) -> int:
    """Return the least size of a dim at which no pool's window is larger than what it slides over.

    ONNX Runtime lets such a window pass, but PyTorch does not. So the source raises there, or takes another way than
    the one that was traced.
    """
    parts = []
    for pool in filter(is_plain_pool, graph.model.graph.node):
        for path in analysis.paths:
            shape = path.tensors.get(pool.input[0], Tensor()).shape or ()
            for size, span in zip(shape[2:], attribute(pool, "kernel_shape"), strict=False):
                with contextlib.suppress(TooComplexError):
                    if variables(space.free(size)) == {label}:
                        parts.append(at_least(space.free(size), span))
    sizes = np.arange(_LARGEST_SIZE_TRIED)
    fits = np.broadcast_to(all_of(parts).evaluate({label: sizes}), sizes.shape)
    return int(np.argmax(fits))  # 0 if there is no pool, or if none of these sizes will do


def fills_instance_norms(graph: Graph, analysis: Analysis, space: Space) -> Condition:
    """Return the sizes at which each instance norm gets several entries. PyTorch raises if it gets only one."""
    parts = []
    for node in graph.model.graph.node:
        if node.op_type != "InstanceNormalization":
            continue
        shape = analysis.paths[0].tensors.get(node.input[0], Tensor()).shape or ()
        with contextlib.suppress(TooComplexError):
            entries = space.free(product(shape[2:]))
            if variables(entries) and variables(entries) <= space.dims.keys():
                parts.append(at_least(entries, 2))
    return all_of(parts)


def sizes_that_fill_reductions(graph: Graph, analysis: Analysis, space: Space) -> dict[Condition, str]:
    """Return the sizes at which the axis of a mean, a maximum or a minimum has entries, each with the first such node.

    ONNX Runtime gives 0 for the mean of nothing, where the source gives NaN or raises. An empty cache is left aside.
    """
    tensors, never_empty = analysis.paths[0].tensors, {label for label, least in space.least.items() if least}
    found: dict[Condition, str] = {}
    for node in nodes_with(graph, "needs entries"):
        given, made = (tensors.get(name, Tensor()).shape for name in (node.input[0], node.output[0]))
        if given is None or made is None:
            continue
        for size in given:
            if size not in made and variables(size) and variables(size) <= never_empty:
                found.setdefault(at_least(size, 1), node.name)
    return found


def pyramid_of_pools(graph: Graph, analysis: Analysis) -> list[str]:
    """Return pools that tile one picture of a dynamic size with different fixed windows, or else nothing.

    Adaptive pools are exported so, with the windows that the traced size gave. The source has others at other sizes.
    """
    tensors = analysis.paths[0].tensors
    by_operand: dict[str, dict[tuple[int, ...], str]] = {}
    for pool in filter(is_plain_pool, graph.model.graph.node):
        kernel = tuple(attribute(pool, "kernel_shape"))
        sides = (tensors.get(pool.input[0], Tensor()).shape or ())[2:]
        if kernel == tuple(attribute(pool, "strides", [1] * len(kernel))) and any(map(variables, sides)):
            by_operand.setdefault(pool.input[0], {}).setdefault(kernel, pool.name)
    return next((list(pools.values()) for pools in by_operand.values() if len(pools) > 1), [])


def fixed_output_resize(graph: Graph, analysis: Analysis) -> str | None:
    """Return the last node that resizes a picture of dynamic sides to fixed ones, if an output has just those sides.

    A resize to the input's own size becomes such a node when it is traced. One that resizes an input itself is meant.
    """
    tensors = analysis.paths[0].tensors

    def last_two_sizes(value: str) -> Shape:
        return (tensors.get(value, Tensor()).shape or ())[-2:]

    for node in reversed(nodes_with(graph, "resamples")):
        given, made = last_two_sizes(node.input[0]), last_two_sizes(node.output[0])
        gets_an_input = node.input[0] not in graph.producer
        if gets_an_input or len(made) != 2 or any(map(variables, made)) or not all(map(variables, given)):
            continue
        behind = graph.descendants(node.output, by_value=True)
        if any(port.name in behind and last_two_sizes(port.name) == made for port in graph.model.graph.output):
            return node.name
    return None


def lopsided_padding(graph: Graph, analysis: Analysis) -> str | None:
    """Return the first strided convolution whose dynamic input has more fixed padding at its end than at its start.

    Tracing leaves that of "same" padding, which the source works out anew for each size.
    """
    tensors = analysis.paths[0].tensors
    for node in nodes_with(graph, "slides window"):
        sides = (tensors.get(node.input[0], Tensor()).shape or ())[2:]
        is_strided = has_trait(node, "convolves") and max(attribute(node, "strides", [1])) > 1
        if not is_strided or not any(map(variables, sides)):
            continue
        amounts = [attribute(node, "pads", [])]
        maker = graph.producer.get(node.input[0])
        if maker and maker.op_type == "Pad" and len(maker.input) > 1:
            amounts.append(tensors.get(maker.input[1], Tensor()).contents or ())
        for pads in amounts:
            half = len(pads) // 2
            if all(isinstance(amount, int) for amount in pads) and sum(pads[:half]) < sum(pads[half:]):
                return node.name
    return None
