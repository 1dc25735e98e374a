"""Causes of samples that affect each other, as the axis analysis tells them."""

import itertools
from collections import Counter
from collections.abc import Iterator

import onnx

from hypothesis_onnx.axes import How, Suspect
from hypothesis_onnx.axes.flow import pairing_places
from hypothesis_onnx.model.graph import attribute
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.shapes.concrete import Edit
from hypothesis_onnx.shapes.conditions import equal
from hypothesis_onnx.shapes.simplify import is_impossible
from hypothesis_onnx.shapes.sizes import text, variable
from hypothesis_onnx.shapes.tensors import integers
from shapefuzz.core.causes import Cause, Why
from shapefuzz.triage.causes.contrast import Contrast
from shapefuzz.triage.causes.reshapes import baked_target


def left_in_training(contrast: Contrast) -> Cause | None:
    """Name the node that mixes, if it is in training mode and so takes its statistics from the batch."""
    if not attribute(contrast.node, "training_mode"):
        return None
    return Cause(Why.IN_TRAINING_MODE, contrast.node.name)


def grouped_samples(contrast: Contrast) -> Cause | None:
    """Name the Reshape that puts whole samples into groups, if the mixing shows there or behind it."""
    rows, behind = contrast.proof.rows, contrast.graph.ancestors(contrast.node.output)
    for grouping in rows.flow.groupings if rows else ():
        node = contrast.graph.nodes.get(grouping.node)
        if node and node.output[0] in behind:
            return Cause(Why.GROUPS_SAMPLES, node.name, (grouping.size,))
    return None


def stacked_batches(contrast: Contrast) -> Cause | None:
    """Name a Reshape that groups neighbouring rows, where its input holds several whole batches one after another."""
    rows, behind = contrast.proof.rows, contrast.graph.ancestors(contrast.node.output)
    for suspect in _suspects(contrast, How.REGROUPS):
        node = contrast.graph.nodes.get(suspect.node)
        if rows is None or node is None or node.output[0] not in behind:
            continue
        place = rows.flow.places.get(node.input[0])
        given, made = contrast.shape(node.input[0]), contrast.shape(node.output[0])
        if not (place and given and made) or place.inner != 1 or not isinstance(place.outer, int):
            continue
        groups = (*given[: place.axis], contrast.point.get(rows.dim), place.outer)
        if place.outer > 1 and made[: len(groups)] == groups:
            return Cause(Why.GROUPS_OTHER_ROWS, node.name, (given, made, place.outer))
    return None


def baked_reshape(contrast: Contrast) -> Cause | None:
    """Name a Reshape whose target has a size baked in, so that it regroups the samples.

    Working out all shapes is slow on a large graph, so it is done only where something points at a Reshape.
    """
    is_rearranged = contrast.symptom.origin is not None or has_trait(contrast.node, "rearranges")
    if is_rearranged or contrast.repaired or any(_suspects(contrast, How.REGROUPS)):
        return baked_target(contrast)
    return None


def baked_batch(contrast: Contrast) -> Cause | None:
    """Name a Reshape that regroups the samples here, if the input passes with the batch for its first constant.

    `x.view(len(x), -1)` is traced so. The -1 then takes up the difference, and a later node gets the wrong length.
    """
    rows, upstream = contrast.proof.rows, {node.name: node for node in contrast.upstream("reshapes")}
    for suspect in _suspects(contrast, How.REGROUPS):
        node = upstream.get(suspect.node)
        if rows is None or node is None or node.op_type != "Reshape":
            continue
        batch, sizes = contrast.point.get(rows.dim, 0), contrast.numbers(node.input[1]) or []
        if -1 not in sizes or sizes[0] in (-1, 0, batch) or not _is_first_size_fixed(contrast, node, sizes[0]):
            continue
        if contrast.cures(Edit({(node.name, 1): integers([batch, *sizes[1:]])})):
            return Cause(Why.BAKED_BATCH, node.name, (sizes, sizes[0]))
    return None


def _is_first_size_fixed(contrast: Contrast, reshape: onnx.NodeProto, size: int) -> bool:
    """Whether a Reshape gives this many rows for every input. If it fails, only that batch may keep the rows whole."""
    proof = contrast.proof
    if reshape.name not in contrast.failing.refusals:
        return contrast.formulas(reshape.output[0])[:1] == (size,)
    assert proof.rows
    return is_impossible(~equal(variable(proof.rows.dim), size), proof.whole_rows, proof.least)


def regrouped_rows(contrast: Contrast) -> Cause | None:
    """Name a Reshape that cuts through the samples at this size, if the mixing shows there or behind it."""
    behind = contrast.graph.ancestors(contrast.node.output)
    for suspect in _suspects(contrast, How.REGROUPS):
        node = contrast.graph.nodes.get(suspect.node)
        if node is None or node.output[0] not in behind:
            continue
        given, made = contrast.shape(node.input[0]), contrast.shape(node.output[0])
        if given and made:
            # The advice is to transpose, which makes sense only if the result has the same axes in another order.
            before, after = contrast.formulas(node.input[0]), contrast.formulas(node.output[0])
            swaps_axes = None not in before and Counter(before) == Counter(after)
            if given != made:
                return Cause(Why.MOVES_ROWS, node.name, (given, made), has_advice=swaps_axes)
            if swaps_axes and before != after:  # the sizes happen to be equal, so only their formulas show the swap
                in_dims = [[text(size) for size in shape if size is not None] for shape in (before, after)]
                return Cause(Why.MOVES_ROWS, node.name, tuple(in_dims))
    return None


def is_behind_regrouping(contrast: Contrast) -> bool:
    """Whether the failing node gets its data from a Reshape that cuts through the samples at some sizes."""
    rows = contrast.proof.rows
    if rows is None:
        return False
    earlier = {node.name for node in contrast.upstream("reshapes")} - {contrast.node.name}
    return any(suspect.how is How.REGROUPS and suspect.node in earlier for suspect in rows.flow.suspects)


def shifted_rows(contrast: Contrast) -> Cause | None:
    """Name a Slice along the axis that the batch shares, if a verified repair gives the batch another axis there."""
    behind = contrast.graph.ancestors(contrast.node.output)
    for suspect in _suspects(contrast, How.PICKS_ROWS):
        node = contrast.graph.nodes.get(suspect.node)
        if node and node.op_type == "Slice" and node.name in contrast.repaired and node.output[0] in behind:
            return Cause(Why.SHIFTS_ROWS, node.name)
    return None


def moved_batch(contrast: Contrast) -> Cause | None:
    """Name the Transpose or Reshape that put the batch on the axis along which the node works."""
    for suspect in _suspects(contrast, How.WORKS_ALONG):
        if suspect.node == contrast.node.name and suspect.origin:
            return Cause(Why.MOVES_BATCH, suspect.origin, (suspect.node,))
    return None


def works_along_batch(contrast: Contrast) -> Cause | None:
    """Name the node that mixes, if the batch is an axis of its own there, and only that node's data has the samples."""
    rows, node = contrast.proof.rows, contrast.node
    if rows is None or not contrast.proof.works_along_every_batch(node.name):
        return None
    place, *others = (rows.flow.places.get(name) for name in node.input)
    if place is None or not place.is_own_axis or any(others):
        return None
    if has_trait(node, "recurrent"):
        return Cause(Why.RECURS_ALONG_BATCH, node.name)
    given, made = contrast.formulas(node.input[0]), contrast.formulas(node.output[0])
    is_one_number = contrast.shape(node.output[0]) is not None and all(size == 1 for size in made)
    if has_trait(node, "spans axis") and is_one_number and sum(size != 1 for size in given) > 1:
        return Cause(Why.REDUCES_ALL_AXES, node.name)
    return Cause(Why.WORKS_ALONG_BATCH, node.name, (place.axis,))


def pairs_samples(contrast: Contrast) -> Cause | None:
    """Name a product of matrices that has the samples as the rows of one operand and the columns of the other."""
    rows, node = contrast.proof.rows, contrast.node
    if rows is None or node.op_type != "MatMul":
        return None
    left, right = (len(contrast.shape(name) or ()) for name in node.input)
    if tuple(map(rows.flow.places.get, node.input)) != pairing_places(left, right):
        return None
    # Attention has an axis for its heads. A plain table of similarities has none.
    has_heads = len(contrast.shape(node.output[0]) or ()) > 2
    return Cause(Why.PAIRS_SAMPLES, node.name, has_advice=has_heads)


def rows_in_two_orders(contrast: Contrast) -> Cause | None:
    """Name a node that gets its rows as (a, a, b, b) in one operand, and as (a, b, a, b) in another."""
    rows, node = contrast.proof.rows, contrast.node
    if rows is None or all(suspect.node != node.name for suspect in _suspects(contrast, How.PAIRS_ROWS)):
        return None
    places = [place for name in node.input if (place := rows.flow.places.get(name))]
    for one, other in itertools.permutations(places, 2):
        if one.outer == 1 and one.inner != 1 and (other.outer, other.inner) == (one.inner, 1):
            return Cause(Why.ROWS_IN_TWO_ORDERS, node.name)
    return None


def _suspects(contrast: Contrast, how: How) -> Iterator[Suspect]:
    """Yield the nodes that may mix the samples in this way at the sizes of the failing input."""
    rows, point = contrast.proof.rows, contrast.point
    if rows is None:
        return
    for suspect in rows.flow.suspects:
        if suspect.how is how and suspect.when.variables <= point.keys() and suspect.when.holds(point):
            yield suspect
