"""Reads all that the checks must know of a model's inputs, once."""

import dataclasses

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space, Tie
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.semantics import sequences
from hypothesis_onnx.semantics.batch import BatchFlow, describe_batch
from hypothesis_onnx.semantics.cutoffs import find_cutoffs
from hypothesis_onnx.semantics.masks import find_padded_axes
from hypothesis_onnx.semantics.state import find_state
from hypothesis_onnx.semantics.values import Semantics
from hypothesis_onnx.shapes.conditions import all_of
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.sizes import TooComplexError


def read_semantics(
    graph: Graph, space: Space, analysis: Analysis, rows: BatchFlow | None, usual: Recipe | None = None
) -> Semantics:
    """Describe the batch, the axes that can be padded and the state, as the checks need them.

    `rows` is what `follow_batch` returned, and `usual` is an input that is known to run.
    """
    settled = _with_single_sizes_fixed(space, analysis)
    padded_axes = find_padded_axes(graph, settled)
    placed = {name for axis in padded_axes for name in axis.masks}
    masks = [name for name, role in space.roles.items() if sequences.is_mask(space, name)]
    state = find_state(graph, settled, analysis)
    if state is None and settled is not space:
        # The dim to cut along may be one that was just fixed. The model then has a state, but takes no pieces.
        state = find_state(graph, space, analysis)
        if state:
            state = dataclasses.replace(state, has_one_length=True)
    return Semantics(
        batch=describe_batch(rows, graph, space) if rows else None,
        padded_axes=padded_axes,
        unplaced_masks=[name for name in masks if name not in placed],
        state=state,
        signals=[name for name, role in space.roles.items() if role.kind == "real"],
        data_ranges=_data_ranges(space),
        usual_shapes=space.shapes(usual) if usual else {},
        cutoffs=find_cutoffs(graph, space, analysis, rows),
    )


def _with_single_sizes_fixed(space: Space, analysis: Analysis) -> Space:
    """Return the space with each dim fixed that runs at only one size, unless it is a batch or a cache.

    A head size that is declared as a symbol is such a dim. Left free, it could be taken for a sequence. A batch or a
    cache is never taken for one, and it is recognised by its kind, which only a free dim has.
    """
    try:
        demands = space.free_condition(analysis.formula & space.allowed).conjuncts
    except TooComplexError:
        return space
    for label, dim in space.dims.items():
        if dim.kind in ("batch", "cache"):
            continue
        sizes = size_set(all_of(demand for demand in demands if demand.variables == {label}))
        if sizes and sizes.only is not None:
            space = space.tie(label, Tie(sizes.only, Basis.PROVED))
    return space


def _data_ranges(space: Space) -> dict[str, tuple[int, int] | None]:
    """Return the least and greatest id of each input with one fixed range of ids, and None for any floats.

    These are the inputs that hold plain data, for which a check may draw other values.
    """
    ranges: dict[str, tuple[int, int] | None] = {}
    for port in sequences.plain_tensors(space):
        role = space.roles[port.name]
        if role.kind == "real":
            ranges[port.name] = None
        elif role.kind == "index" and not (role.dim or role.columns):
            ranges[port.name] = int(role.low), int(role.high)
    return ranges
