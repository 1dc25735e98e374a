"""Finds the one shape of picture that a constant grid of coordinates was traced for.

A detector's grid of 3 x 5 cells is flattened to 15 rows, so the graph also runs on 5 x 3 cells, and then gives wrong
boxes. The numbers in the grid show how long its rows are: the x coordinate rises in equal steps, and starts again.
So does a Reshape that folds the cells into a picture again, by constant sides. A config may simply state the size.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import cast

import numpy as np
import onnx

from hypothesis_onnx.analysis import Tensor
from hypothesis_onnx.model.configs import read_config
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.ops import has_trait, nodes_with
from hypothesis_onnx.shapes.conditions import equal
from hypothesis_onnx.shapes.simplify import is_impossible
from hypothesis_onnx.shapes.sizes import Size, evaluate, variable, variables
from hypothesis_onnx.shapes.solver import solve
from hypothesis_onnx.shapes.tensors import Shape
from shapefuzz.core.faults import ShapeSource
from shapefuzz.core.rules import Limit, joined
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.proof import Proof

# A cell has two coordinates, or the four of a box. A wider table was learnt, and is not worth reading.
_MOST_COLUMNS = 4
# How far two steps of a coordinate may differ, as a share of the step. Half precision rounds them.
_UNEVENNESS = 0.05


def exported_shape(oracle: Oracle) -> tuple[tuple[Limit, ...], ShapeSource | None]:
    """Return the limits that keep a picture to the shape of the export, and what shows that shape."""
    if row_length := _traced_row_length(oracle):
        return (row_length,), ShapeSource.GRID
    square = _configured_square(oracle)
    return square, ShapeSource.CONFIG if square else None


def _configured_square(oracle: Oracle) -> tuple[Limit, ...]:
    """Return the limits that keep a picture to the size in the config beside the model, if the graph runs there."""
    side, sides = read_config(oracle.variant.working.path).image_size, oracle.space.sides
    if side is None or len(sides) != 2:
        return ()
    limits = tuple(Limit(equal(variable(label), side)) for label in sides)
    return limits if oracle.proof.nearest(oracle.bases[0], joined(limits)) else ()


def _traced_row_length(oracle: Oracle) -> Limit | None:
    """Return the limit that keeps a picture's rows as long as they were traced, if the graph shows how long that is."""
    proof = oracle.proof
    finders = (_lengths_by_coordinates, _lengths_by_refolding, _lengths_by_squares, _lengths_by_splits)
    for value, length in itertools.chain.from_iterable(finder(oracle) for finder in finders):
        sides = _sides_of_picture(oracle, value)
        if sides and not is_impossible(equal(sides[1], length), proof.runs, proof.least):
            return Limit(equal(sides[1], length))
    return None


def _lengths_by_coordinates(oracle: Oracle) -> Iterator[tuple[str, int]]:
    """Yield each value that meets a constant grid of coordinates, with the length of that grid's rows."""
    variant = oracle.variant
    for node in nodes_with(variant.graph, "broadcasts"):
        constants = [name for name in node.input if name in variant.graph.tensors]
        fed = [name for name in node.input if name in variant.fed_values]
        if not (constants and fed):
            continue
        dims = variant.graph.tensors[constants[0]].dims
        if not dims or not 1 < math.prod(dims) <= _MOST_COLUMNS * max(dims):
            continue
        for length in _row_lengths(variant.weight(constants[0])):
            yield fed[0], length


def _lengths_by_refolding(oracle: Oracle) -> Iterator[tuple[str, int]]:
    """Yield each value that a Reshape folds into a picture with two constant sides, with the length of its rows.

    The result must go on to a node that slides over a picture, since heads of attention are split off in the same way.
    """
    graph, tensors = oracle.variant.graph, oracle.proof.analysis.paths[0].tensors
    for node in nodes_with(graph, "spatial") + nodes_with(graph, "resamples"):
        maker = graph.producer.get(node.input[0])
        while maker and maker.input and _keeps_the_picture(maker, tensors):
            maker = graph.producer.get(maker.input[0])
        if maker is None or not has_trait(maker, "reshapes") or not {node.input[0], maker.input[0]} <= tensors.keys():
            continue
        picture, flat = tensors[node.input[0]].shape or (), tensors[maker.input[0]].shape or ()
        if (len(flat), len(picture)) != (3, 4):
            continue
        # If the batch or the channels change too, it is not the cells that are folded, but perhaps a patch's pixels.
        if picture[1] not in flat[1:] or not all(isinstance(side, int) and side > 1 for side in picture[2:]):
            continue
        if picture[0] == flat[0] or _agree_on_whole_rows(oracle.proof, picture[0], flat[0]):
            yield maker.input[0], cast(int, picture[3])


def _agree_on_whole_rows(proof: Proof, first: Size, second: Size) -> bool:
    """Whether two sizes are equal wherever no sample is regrouped, as the batch and the -1 that stands for it are."""
    given = proof.whole_rows & proof.runs
    return is_impossible(~proof.space.free_condition(equal(first, second)), given, proof.least)


def _lengths_by_squares(oracle: Oracle) -> Iterator[tuple[str, int]]:
    """Yield each value whose cells a Reshape splits into a constant square, with the rows' length in a square picture.

    The last axis is left aside, and so is a value that still has sides. What is split there are channels, into heads.
    """
    proof, tensors = oracle.proof, oracle.proof.analysis.paths[0].tensors
    for node in nodes_with(oracle.variant.graph, "reshapes"):
        given, made = (tensors.get(name, Tensor()).shape or () for name in (node.input[0], node.output[0]))
        if not all(isinstance(size, int) for size in given[1:]):
            continue
        inner_axes = range(1, len(given) - 1)
        if not any(_is_split_into_a_square(given, made, axis) for axis in inner_axes):
            continue
        sides = _sides_of_picture(oracle, node.input[0])
        sound = proof.runs & proof.unstretched(oracle.space.dims)
        if sides and (square := solve(equal(*sides) & sound, least=proof.least)):
            yield node.input[0], int(evaluate(sides[1], square))


def _lengths_by_splits(oracle: Oracle) -> Iterator[tuple[str, int]]:
    """Yield each value whose cells a Reshape splits by two constants, as [n, cells, c] into [n, 6, 8, c]."""
    proof, tensors = oracle.proof, oracle.proof.analysis.paths[0].tensors
    for node in nodes_with(oracle.variant.graph, "reshapes"):
        given, made = (tensors.get(name, Tensor()).shape or () for name in (node.input[0], node.output[0]))
        if (len(given), len(made)) != (3, 4) or given[0] != made[0]:
            continue
        rows, columns = made[1:3]
        if not isinstance(rows, int) or not isinstance(columns, int) or min(rows, columns) < 2:
            continue
        sides = _sides_of_picture(oracle, node.input[0])
        if sides is None:
            continue
        are_the_cells = equal(oracle.space.free(given[1]), rows * columns) & equal(sides[0] * sides[1], rows * columns)
        if is_impossible(~are_the_cells, proof.runs, proof.least):
            yield node.input[0], columns


def _is_split_into_a_square(given: Shape, made: Shape, axis: int) -> bool:
    side = math.isqrt(cast(int, given[axis]))
    return side > 1 and side * side == given[axis] and made[: axis + 2] == (*given[:axis], side, side)


def _keeps_the_picture(node: onnx.NodeProto, tensors: Mapping[str, Tensor]) -> bool:
    """Whether a node only transposes its operand, or leaves its shape as it is, as an activation does."""
    if has_trait(node, "rearranges"):
        return not has_trait(node, "reshapes")
    given, made = tensors.get(node.input[0]), tensors.get(node.output[0])
    return given is not None and made is not None and given.shape == made.shape


def _sides_of_picture(oracle: Oracle, value: str) -> "tuple[Size, Size] | None":
    """Follow a flattened picture back to where it had two sides, and return their sizes.

    The second is the length of a row of the picture, which must equal that of the constant grid.
    """
    graph, space = oracle.variant.graph, oracle.space
    sides = space.dims.keys() - {space.batch}
    tensors = oracle.proof.analysis.paths[0].tensors
    while value in tensors:
        sizes = [space.free(size) for size in tensors[value].shape or ()]
        along_a_side = [size for size in sizes if len(variables(size)) == 1 and variables(size) <= sides]
        if len({variables(size) for size in along_a_side}) == len(along_a_side) == 2:
            return along_a_side[0], along_a_side[1]
        value = next((name for name in graph.operands(value) if name in oracle.variant.data_values), "")
    return None


def _row_lengths(grid: Array) -> Iterator[int]:
    """Yield the number of cells in a row by each column that counts up and starts again, the fastest column first.

    Such a column holds the x coordinates, and so gives away the width for which the grid was traced.
    """
    cells_first = np.moveaxis(grid.astype(np.float64), int(np.argmax(grid.shape)), 0)
    found = []
    for column in cells_first.reshape(len(cells_first), -1).T:
        # With several anchors in a cell, each coordinate is repeated.
        changes = np.flatnonzero(np.diff(column)) + 1
        coordinates = column[[0, *changes]]
        steps = np.diff(coordinates)
        falls = np.flatnonzero(steps < 0)
        if not falls.size or not falls[0] or coordinates[falls[0] + 1] != coordinates[0]:
            continue
        # Coordinates that went through a logit rise unevenly, but every row still has the very same ones.
        repeats = np.array_equal(coordinates, np.resize(coordinates[: falls[0] + 1], coordinates.shape))
        if repeats or np.allclose(steps[: falls[0]], steps[0], rtol=_UNEVENNESS, atol=0):
            found.append((int(changes[0]), int(falls[0]) + 1))
    for _, length in sorted(found):
        yield length
