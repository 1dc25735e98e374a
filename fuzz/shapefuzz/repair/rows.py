"""Where a tensor holds the batch, whether a node keeps the rows apart, and how the batch is moved."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hypothesis_onnx.shapes.sizes import Size, product, substitute, variable
from hypothesis_onnx.shapes.tensors import Shape, replaced
from shapefuzz.core.repairs import Edit
from shapefuzz.repair.sites import Layout, Operand, Site, Term, call
from shapefuzz.repair.traced import Traced

RECURRENT = {"LSTM", "GRU", "RNN"}
# The default axis of the operators that work along one, and of those that work along all from one on.
_ALONG_ONE = {"Softmax": -1, "LogSoftmax": -1, "Hardmax": -1, "LpNormalization": -1, "TopK": -1}
_ALONG_ONE |= {"Gather": 0, "GatherElements": 0, "ScatterElements": 0}
_ALONG_THE_REST = {"LayerNormalization": -1, "RMSNormalization": -1, "SimplifiedLayerNormalization": -1, "Trilu": -2}
_ALONG_THE_REST |= dict.fromkeys(("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool"), 1)
_ALONG_THE_REST |= dict.fromkeys(("InstanceNormalization", "GroupNormalization", "LRN", "GridSample"), 1)
_ALONG_THE_REST |= dict.fromkeys(("DepthToSpace", "SpaceToDepth"), 1)
_CUTS_AND_JOINS = {"Concat", "Split", "Slice", "Tile"}
# Along the batch's own axis these are meant to mix the rows. No other axis is tried for them.
_MEANT_TO_MIX = ("Reduce", "Arg", "Softmax", "LogSoftmax", "CumSum", "TopK", "LpNormalization")


class Rows(NamedTuple):
    """The size of the axis is outer * batch * inner."""

    axis: int
    outer: Size
    inner: Size

    @property
    def is_own_axis(self) -> bool:
        return self.outer == self.inner == 1


def batch_of(traced: Traced) -> Size:
    return variable(traced.batch) if traced.batch else 1


def rows_of(layout: Layout, traced: Traced) -> Rows | None:
    for axis, factors in enumerate(layout if traced.batch else ()):
        if (batch := batch_of(traced)) in factors:
            place = factors.index(batch)
            return Rows(axis, product(factors[:place]), product(factors[place + 1 :]))
    return None


def one_row(size: Size, traced: Traced) -> Size:
    return substitute(size, {traced.batch or "": 1})


def batched(site: Site) -> dict[int, Rows]:
    return {slot: rows for slot, operand in site.given.items() if (rows := rows_of(operand.layout, site.traced))}


def factors_after(site: Site, size: Size) -> tuple[Size, ...] | None:
    """The factors of the result's axis that holds the batch. None if the node does not keep the rows apart."""
    traced, held = site.traced, batched(site)
    each, batch = one_row(size, traced), batch_of(traced)
    if each * batch != size:
        return None
    if not held:
        return batch, each
    if site.op in ("Gather", "GatherND") and 1 in held:  # the indices say which row of the data they mean
        held = {1: held[1]}
    inner = next(iter(held.values())).inner
    if any(traced.key(rows.inner) != traced.key(inner) for rows in held.values()):
        return None
    for slot, rows in held.items():
        if traced.key(site.given[slot].dims[rows.axis]) == traced.key(size):
            return site.given[slot].layout[rows.axis]
    return (each // inner, batch, inner) if site.op in _CUTS_AND_JOINS and each % inner == 0 else None


def works_across_rows(site: Site) -> bool:
    """For what the shapes do not show."""
    if (rows := batched(site).get(0)) is None:
        return False
    rank, op = len(site.data.dims), site.op
    if op in RECURRENT:
        return rows.axis != (0 if site.get("layout") else 1)
    if op == "CumSum":
        return rows.axis in [axis % rank for axis in site.numbers(1) or ()]
    if op.endswith("max") and site.context.opset < 13:
        return bool(rows.axis >= site.get("axis", 1) % rank)
    if op in _ALONG_ONE:
        return bool(rows.axis == site.get("axis", _ALONG_ONE[op]) % rank) and 1 not in batched(site)
    return op in _ALONG_THE_REST and bool(rows.axis >= site.get("axis", _ALONG_THE_REST[op]) % rank)


def without_batch(layout: Layout, traced: Traced) -> Layout:
    return tuple(tuple(factor for factor in factors if not traced.has_batch(factor)) for factors in layout)


def with_batch(layout: Layout, axis: int, traced: Traced, is_innermost: bool = False) -> Layout:
    factors, batch = layout[axis], batch_of(traced)
    return (*layout[:axis], (*factors, batch) if is_innermost else (batch, *factors), *layout[axis + 1 :])


def shape_of(layout: Layout) -> Shape:
    return tuple(map(product, layout))


def reordered(operand: Operand, layout: Layout, traced: Traced) -> Operand:
    """The operand with its elements in the order that this layout asks for. Only the batch's place differs."""
    batch, term, shape = batch_of(traced), operand.term, operand.dims
    old, new = (_before_batch(each, traced) for each in (operand.layout, layout))
    is_direct = old % new == 0 or new % old == 0
    for start, end in [(old, new)] if is_direct else [(old, 1), (1, new)]:
        if traced.key(start) != traced.key(end):
            pair = (batch, end // start) if end % start == 0 else (start // end, batch)
            first = start if end % start == 0 else end
            term = call("Transpose", call("Reshape", term, (first, *pair, -1)), perm=[0, 2, 1, 3])
            shape = (first, *pair[::-1], operand.tensor.count // (first * product(pair)))
    return Operand(term, operand.tensor.like(shape))


def _before_batch(layout: Layout, traced: Traced) -> Size:
    factors = [factor for axis in layout for factor in axis]
    return product(factors[: factors.index(batch_of(traced))])


def moves(site: Site) -> Iterator[Site]:
    """The site with the batch on each other axis. At batch 1, simplifiers drop the Transposes that put it there."""
    traced, held = site.traced, batched(site)
    if not held or traced.at(batch_of(traced)) != 1:
        return
    first = next(iter(held))
    dims, rows = site.given[first].dims, held[first]
    if rows.is_own_axis and site.op.startswith(_MEANT_TO_MIX):
        return
    # Counted from the end, as broadcasting lines them up. An axis that holds an operand's batch comes first.
    present = [rows.axis - len(site.given[slot].dims) for slot, rows in held.items()]
    others = sorted(range(-len(dims), 0), key=lambda axis: traced.at(dims[axis]) != 1)
    for is_innermost in (False, True):
        for axis in dict.fromkeys([*present, *others]):
            fits = all(-axis <= len(site.given[slot].dims) for slot in held)
            # An index along the batch's own axis picks a sample, and is not meant for each.
            if fits and not (site.op == "Gather" and rows.is_own_axis and traced.at(dims[axis]) > 1):
                yield _moved(site, list(held), axis, is_innermost)


def _moved(site: Site, slots: Sequence[int], axis: int, is_innermost: bool) -> Site:
    traced = site.traced
    for slot in slots:
        operand = site.given[slot]
        layout = with_batch(without_batch(operand.layout, traced), axis % len(operand.dims), traced, is_innermost)
        if rows_of(layout, traced) != rows_of(operand.layout, traced):
            shape = shape_of(layout)
            term: Term = call("Reshape", reordered(operand, layout, traced).term, replaced(shape, axis, -1))
            site = site.with_operand(slot, Operand(term, operand.tensor.like(shape), layout))
            site = site.saying(Edit.MOVES_BATCH, traced.text(operand.dims), traced.text(shape))
    return site
