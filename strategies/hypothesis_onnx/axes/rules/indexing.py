"""Operators that read or write at indices, and those that find indices.

Indices along the axis that holds the rows are harmless only if each row's stay within that row. Their counts show this:
a count says that integers are `stride * row + offset`, with the offset in a known range.
"""

from collections.abc import Sequence

from hypothesis_onnx.axes.flow import How
from hypothesis_onnx.axes.step import ALONG, Labels, Step, from_end
from hypothesis_onnx.axes.table import axis_rule
from hypothesis_onnx.axes.values import FREE, Kind, Value
from hypothesis_onnx.ops.table import MICROSOFT, ML
from hypothesis_onnx.shapes.conditions import Condition, at_least, at_most
from hypothesis_onnx.shapes.elements import has_spread, position
from hypothesis_onnx.shapes.sizes import Expr
from hypothesis_onnx.shapes.tensors import UnknownError

# Every operator here has its data as the first operand, and its indices as the second.
DATA, INDICES, UPDATES = 0, 1, 2


def _distinct_labels(prefix: str, count: int) -> list[int | str]:
    return [f"{prefix}{axis}" for axis in range(count)]


def _stays_in_own_row(step: Step, column: int) -> bool:
    """Whether this column of the indices leads each row to its own part of the data, and no other column counts.

    In data of [batch * 10], the indices `10 * row + offset` do, for offsets from 0 to 9.
    """
    data, indices, sizes = step.operands[DATA], step.operands[INDICES], step.sizes
    if data.place is None or indices.place is None or not indices.counts or data.place.outer != 1:
        return False
    others = list(indices.counts)
    # Only GatherND and ScatterND read the last axis as coordinates, and then each needs a count of its own.
    has_coordinates = step.node.op_type.endswith("ND")
    if len(others) == 1 and has_coordinates and step.shape(INDICES)[-1] != 1:
        return False
    if len(others) > 1 and not has_coordinates:
        return False
    count = others.pop(column)
    if count.offsets is None or any(other.stride != 0 for other in others):
        return False
    low, high = count.offsets
    is_within_row = sizes.knows(at_least(low, 0) & at_most(high, data.place.inner - 1))
    return is_within_row and sizes.are_equal(count.stride, data.place.inner)


def _across_rows(step: Step, result: Value = FREE) -> Value:
    """Return the result for indices along the rows that are not shown to stay within each: suspect or doubted.

    Sorting the rows, or routing tokens to experts, is undone later. So only indices that are understood are suspect.
    """
    data, indices = step.take(DATA), step.take(INDICES)
    culprit = step.take(UPDATES) if not data.reads_rows and step.has(UPDATES) else data
    may_count_rows = any(count.stride != 0 for count in indices.counts) and not _leaves_own_row(step)
    is_list = step.tensor(INDICES).count != 1
    # Where the number of rows is pinned, a count of them is a constant.
    is_unexplained = indices.kind is Kind.SIZED or (indices.kind is Kind.FREE and step.sizes.is_disguised)
    if indices.is_doubted or may_count_rows or (is_list and is_unexplained):
        return step.doubted(result)
    return step.suspected(result, How.PICKS_ROWS, culprit, when=_where_indices_stray(step))


def _leaves_own_row(step: Step) -> bool:
    """Whether the indices count the rows of an axis of their own, and are known to be off."""
    data, counts = step.operands[DATA], step.operands[INDICES].counts
    if data.place is None or not data.place.is_own_axis or len(counts) != 1:
        return False
    return counts[0].stride != 1 or counts[0].offsets is not None


def _where_indices_stray(step: Step) -> Condition | None:
    """For indices like min(row, limit), return the numbers of rows at which some row gets another's index.

    Return None for indices of any other form.
    """
    indices, tensor = step.operands[INDICES], step.tensor(INDICES)
    if indices.reads_rows or indices.place is None or not indices.place.is_own_axis:
        return None
    pattern, row = step.sizes.element(tensor.pattern), position(indices.place.axis - tensor.rank)
    if not isinstance(pattern, Expr) or has_spread(pattern) or pattern.variables != row.variables:
        return None
    limits = [operand for operand in (pattern.atom.operands if pattern.atom else ()) if isinstance(operand, int)]
    if len(limits) == 1 and step.sizes.facts.given(at_most(row, limits[0])).reduce(pattern) == row:
        return at_least(step.sizes.named_dim, limits[0] + 2)  # rows 0 to the limit still get their own index
    return None


def _read(step: Step, data_labels: Labels, index_labels: Labels, result: Labels, indexed: Sequence[int]) -> Value:
    """Return the result of a gather, whose indices address the `indexed` axes of the data.

    If the rows are on another axis, the labels say where they go. If they are on an indexed one, each row's indices
    must stay within that row.
    """
    data, indices = step.take(DATA), step.take(INDICES)
    if data.axis not in indexed:
        found = step.carry({DATA: data_labels, INDICES: index_labels}, result, broadcasts=False)
        keeps_count = found.place and not found.cause and len(data.counts) == 1 and not indices.by_place
        return found._replace(counts=data.counts) if keeps_count else found
    assert data.axis is not None
    if _stays_in_own_row(step, indexed.index(data.axis)):
        assert indices.axis is not None
        label = index_labels[indices.axis]
        if label != ALONG and label not in list(data_labels):
            reads_rows = data.reads_rows or indices.reads_rows
            place = indices.along(list(result).index(label)).place
            return Value(Kind.PLACED, place, reads_rows=reads_rows, by_place=data.by_place)
    return _across_rows(step)


@axis_rule("Gather")
@axis_rule("GatherBlockQuantized", MICROSOFT)
def gather(step: Step) -> Value:
    if step.node.domain == MICROSOFT and step.operands[DATA].kind is not Kind.FREE:
        raise UnknownError
    rank = step.rank(DATA)
    axis = step.get("gather_axis" if step.node.domain == MICROSOFT else "axis", 0) % rank
    data, indices = from_end(rank, [axis]), _distinct_labels("i", step.rank(INDICES))
    return _read(step, data, indices, [*data[:axis], *indices, *data[axis + 1 :]], [axis])


@axis_rule("ArrayFeatureExtractor", ML)
def extract_columns(step: Step) -> Value:
    """It reads the last axis at all the indices, taken as one list. A vector becomes one row."""
    data = from_end(step.rank(DATA), [-1])
    indices, place = step.operands[INDICES], step.operands[INDICES].place
    if place is None:
        return step.carry({DATA: data}, data)
    is_list = place.axis == 0 and all(size == 1 for size in step.shape(INDICES)[1:])
    if not is_list or indices.by_place:
        raise UnknownError
    return step.carry({DATA: data, INDICES: "i"}, [*(data[:-1] or [ALONG]), "i"])


@axis_rule("GatherElements")
def gather_elements(step: Step) -> Value:
    rank = step.rank(DATA)
    axis = step.get("axis", 0) % rank
    indices = from_end(rank)
    return _read(step, from_end(rank, [axis]), indices, indices, [axis])


def _depth(step: Step) -> int:
    """Return how many coordinates each index of a GatherND or a ScatterND has."""
    depth = step.shape(INDICES)[-1]
    if not isinstance(depth, int):
        raise UnknownError
    return depth


@axis_rule("GatherND")
def gather_nd(step: Step) -> Value:
    shared, depth = step.get("batch_dims", 0), _depth(step)
    indices = _distinct_labels("i", step.rank(INDICES) - 1)
    rest = _distinct_labels("d", step.rank(DATA) - shared - depth)
    data = [*indices[:shared], *[ALONG] * depth, *rest]
    return _read(step, data, [*indices, ALONG], [*indices, *rest], range(shared, shared + depth))


def _written(step: Step, labels: Sequence[Labels], indexed: Sequence[int]) -> Value:
    """Return the result of a scatter, whose indices address the `indexed` axes of the data.

    `labels` are those of the data, the indices and the updates. If the rows are on an indexed axis, each row's updates
    must be written within that row.
    """
    data, indices, updates = step.take(DATA), step.take(INDICES), step.take(UPDATES)
    if data.axis not in indexed:
        if indices.is_doubted:
            return step.lost()
        return step.carry(dict(enumerate(labels)), labels[DATA], broadcasts=False)
    assert data.axis is not None
    if not _stays_in_own_row(step, indexed.index(data.axis)):
        return _across_rows(step, data)
    assert indices.axis is not None
    label = labels[INDICES][indices.axis]
    pairs = step.carry({INDICES: labels[INDICES], UPDATES: labels[UPDATES]}, [label], broadcasts=False)
    if pairs.place is None or pairs.cause or label in list(labels[DATA]):
        return step.doubted(data).caused_by(pairs.cause)
    reads_rows = data.reads_rows or pairs.reads_rows
    by_place = data.by_place or updates.by_place
    return Value(Kind.PLACED, data.place, reads_rows=reads_rows, by_place=by_place, mover=data.mover)


@axis_rule("ScatterElements Scatter")
def scatter_elements(step: Step) -> Value:
    rank = step.rank(DATA)
    axis = step.get("axis", 0) % rank
    return _written(step, [from_end(rank, [axis]), from_end(rank), from_end(rank)], [axis])


@axis_rule("ScatterND")
def scatter_nd(step: Step) -> Value:
    depth = _depth(step)
    indices, rest = _distinct_labels("i", step.rank(INDICES) - 1), _distinct_labels("d", step.rank(DATA) - depth)
    return _written(step, [[*[ALONG] * depth, *rest], [*indices, ALONG], [*indices, *rest]], range(depth))


@axis_rule("TensorScatter")
def tensor_scatter(step: Step) -> Value:
    labels = from_end(step.rank(0), [step.get("axis", -2)])
    return step.carry({0: labels, 1: labels, 2: labels[:1]}, labels, broadcasts=False)


@axis_rule("OneHot")
def one_hot(step: Step) -> Value:
    indices = from_end(step.rank(0))
    axis = step.get("axis", -1) % (len(indices) + 1)
    return step.carry({0: indices}, [*indices[:axis], ALONG, *indices[axis:]])


@axis_rule("TopK")
def top_k(step: Step) -> Value | list[Value]:
    axis = step.get("axis", -1) % step.rank(0)
    is_sorting_rows = step.operands[0].axis == axis and step.shape(0) == step.result_shape()
    if is_sorting_rows:
        return step.lost()  # as for a packed sequence, whose order is restored afterwards
    labels = from_end(step.rank(0), [axis])
    return step.carry_each({0: labels}, labels, labels)


@axis_rule("NonZero", picks_causes=True)
def non_zero(step: Step) -> Value:
    """The result has no place for the rows, so they are not followed, but the node is no suspect.

    A list that is found from all rows, as of the experts that any token needs, only saves work.
    """
    data = step.take(0)
    return FREE.caused_by(data.cause) if data.cause and not data.is_mixed else step.doubted(FREE)
