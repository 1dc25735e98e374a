"""Weighs the clues about each input into one role."""

import dataclasses
import functools
import itertools
import math
import re

import numpy as np

from hypothesis_onnx.inputs.flow import uses_of
from hypothesis_onnx.inputs.roles import BY_NAME, Role
from hypothesis_onnx.inputs.space import Constraint, Space
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import HIGHEST_RANK, ITEMS, Axis, Port
from hypothesis_onnx.ops import operator_of
from hypothesis_onnx.ops.values import Clue, Context, Kind, Shapes
from hypothesis_onnx.shapes.conditions import at_least, equal
from hypothesis_onnx.shapes.sizes import Size, minimum, variable

# An input with no more elements than this is a setting, not data.
_FEW = 4
# Counts and sizes cost time, so they stay small unless the graph shows a limit.
_SMALL_COUNT = 8
_LEAST_POSITIVE = 0.01
_UNBOUNDED = 2**31 - 1
_OFFSETS = re.compile("offsets?|cu_seq|row_splits|indptr", re.IGNORECASE)
_BOXES = re.compile("(?!.*(delta|reg|pred)).*(box(es)?|rois?|anchors|proposals)", re.IGNORECASE)
_GRID = re.compile("grid_?thw", re.IGNORECASE)
_COUNTER = re.compile("past|cache|processed|offset")

Clues = dict[Kind, list[tuple[Clue, str]]]


def infer_roles(space: Space, graph: Graph, shapes: Shapes) -> Space:
    roles = {}
    for port in space.inputs:
        context = Context(port, shapes, functools.partial(uses_of, graph=graph))
        clues: Clues = {}
        users = set()
        for use in uses_of(port.name, graph):
            entry = operator_of(use.node)
            if not (entry.passes and entry.passes(use)):
                users.add(use.node.name)
            for read in entry.takes.get(use.position, ()):
                if clue := read(use, context):
                    clues.setdefault(clue.kind, []).append((clue, graph.describe(use.node.name)))
        role = _decide(port, clues, space)
        low, high = type_range(port)
        roles[port.name] = dataclasses.replace(
            role, low=max(role.low, low), high=min(role.high, high), users=frozenset(users), optional=port.optional
        )
        if role.kind == "grid" and role.dim:
            space = space.constrained(_whole_grids(port, role.dim, space))
    return dataclasses.replace(space, roles=roles)


def _whole_grids(port: Port, dim: str, space: Space) -> Constraint:
    """Each picture has one block of two by two patches at least."""
    first = Axis(port.name, 0)
    pictures = variable(space.labels[first]) if first in space.labels else (port.fixed_count or 0) // 3
    return Constraint(equal(variable(dim) % 4, 0) & at_least(variable(dim), 4 * pictures), "named")


def type_range(port: Port) -> tuple[float, float]:
    if port.is_float or port.type_name == "string":
        return -math.inf, math.inf
    if port.type_name == "bool":
        return 0, 1
    bits = int(re.sub(r"\D", "", port.type_name))
    return (0, min(2**bits, 2**63) - 1) if port.type_name[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _marks(clues: Clues, kind: Kind) -> tuple[float | str, ...]:
    return tuple(dict.fromkeys(mark for clue, _ in clues.get(kind, ()) for mark in clue.landmarks))


def _is_per_row(port: Port) -> bool:
    return (port.shape or ())[1:] in ((), (1,))


def _named_lengths(port: Port) -> bool:
    name = port.name.lower()
    named = re.search(r"(?<![a-z])len(s|gths?)?$", name) and not re.search("max|min|past", name)
    return bool(named) and _is_per_row(port)


def _decide(port: Port, clues: Clues, space: Space) -> Role:
    few = port.fixed_count is not None and port.fixed_count <= _FEW
    marks = [float(mark) for mark in _marks(clues, "selector")]
    if port.type_name == "string":
        return Role("text", "its type", landmarks=_marks(clues, "text"))
    if port.container == "map":
        keys = _marks(clues, "text") or _marks(clues, "choice")
        return Role("real" if port.is_float else "unknown", "its type", landmarks=keys)
    summed = [node for clue, node in clues.get("mask", ()) if clue.low == 1]
    if summed and "index" not in clues and (len(port.shape or ()) > 1 or "mask" in port.name.lower()):
        return Role("mask", f"summed into a length by {summed[0]}", trusted=("fill=1",))
    if port.type_name == "bool":
        if port.fixed_count == 1:
            return Role("selector", "its type", landmarks=(0, 1))
        return Role("padding" if "padding" in port.name.lower() else "mask", "its type")
    if cutter := _cutter(port, clues, space):
        return cutter
    if "index" in clues:
        return _index(port, clues, space, marks)
    for clue, node in clues.get("total", ()):
        if (offset := _offset(clue, space)) is not None:
            return Role("total", f"the cache of {node}", 0, int(min(clue.high, _UNBOUNDED)), clue.dim, offset)
    for clue, node in clues.get("scales", ()):
        return Role("scales", f"the scales of {node}", clue.low, 2.0)
    if "range" in clues and port.is_float:
        lows = [float(clue.low) for clue, _ in clues["range"]] + [_LEAST_POSITIVE] * ("positive" in clues)
        if max(lows) < (high := min(float(clue.high) for clue, _ in clues["range"])):
            return Role("range", f"what {clues['range'][0][1]} is defined for", max(lows), high)
    if port.is_float and not ("length" in clues and _named_lengths(port)):
        return _float(port, clues, space, few, marks)
    return _integer(port, clues, space, few, marks)


def _cutter(port: Port, clues: Clues, space: Space) -> Role | None:
    """A list that cuts the rows of another input into parts, by their lengths or by where they start."""
    for clue, node in clues.get("parts", ()):
        if clue.dim in space.labels.values():
            return Role("parts", f"the split of {node}", 0, _UNBOUNDED, clue.dim)
    for axis, label in space.labels.items() if _GRID.search(port.name) and (port.shape or ())[1:] == (3,) else ():
        if axis.position == 0 and "pixel" in axis.input and ("video" in axis.input) == ("video" in port.name):
            return Role("grid", BY_NAME, 0, _UNBOUNDED, label)
    if port.is_float or port.fixed_count or len(port.shape or ()) != 1 or not _OFFSETS.search(port.name):
        return None
    dim = measured_dim(port, space, or_batch=True)
    if dim is None or any(axis.position for axis in space.axes_of(dim)):
        return None
    closed = ("bounds",) * ("offset" not in port.name.lower())
    return Role("offsets", BY_NAME, 0, _UNBOUNDED, dim, trusted=closed)


def _offset(clue: Clue, space: Space) -> "Size | None":
    """What is added to the clue's dim. None if it speaks of a size that no input has."""
    if not {clue.dim, *dict(clue.other_dims)} <= {None, *space.labels.values()}:
        return None
    return clue.dim_offset + sum(variable(name) * sign for name, sign in clue.other_dims) if clue.dim else 0


def _column_ranges(port: Port, clues: list[Clue]) -> tuple[tuple[int, int], ...]:
    """Nothing if one range will do. A column that indexes no table takes 0 and 1."""
    if not all(clue.columns for clue in clues):
        return ()
    ranges = []
    for column in range(int((port.shape or (0,))[-1] or 0)):
        lows, highs = zip(*[clue.columns[column] for clue in clues if column in clue.columns] or [(0, 1)], strict=True)
        ranges.append((min(max(0, *lows), *highs), min(highs)))
    return tuple(ranges) if len(set(ranges)) > 1 else ()


def _index(port: Port, clues: Clues, space: Space, marks: list[float]) -> Role:
    tightest, node = min(clues["index"], key=lambda found: found[0].high)
    if columns := _column_ranges(port, [clue for clue, _ in clues["index"]]):
        lows, highs = zip(*columns, strict=True)
        return Role("index", f"the table of {node}", min(max(lows), *highs), min(highs), columns=columns)
    low = max(0, *(int(clue.low) for clue, _ in clues["index"]))
    symbols = [clue for clue, _ in clues["index"] if clue.dim]
    dim = next((clue.dim for clue in symbols if _offset(clue, space) is not None), None)
    # A table whose size is computed is only sure to have a first row.
    high = low if symbols and dim is None else int(min(tightest.high, _UNBOUNDED))
    kind: Kind = "position" if "position" in port.name.lower() else "index"
    ends = [variable(str(clue.dim)) + found for clue in symbols if (found := _offset(clue, space)) is not None]
    offset = minimum(*ends) - variable(dim) if dim else 0
    whole = tuple(int(mark) for mark in marks if mark.is_integer())
    return Role(kind, f"the table of {node}", min(low, high), high, dim, offset, whole)


def _float(port: Port, clues: Clues, space: Space, few: bool, marks: list[float]) -> Role:
    for kind in ("mask", "padding"):
        if kind in clues and (not few or "mask" in port.name.lower()):
            return Role(kind, f"used as one by {clues[kind][0][1]}")
    if "mask" in clues and few:
        return Role("selector", f"read as true or false by {clues['mask'][0][1]}", landmarks=(1, 0))
    if re.search("mask(?!ed)", port.name, re.IGNORECASE) and "positive" not in clues:
        return Role("selector", BY_NAME, landmarks=(1, 0)) if port.fixed_count == 1 else Role("mask", BY_NAME)
    if _named_lengths(port) and not few:
        return Role("knob", BY_NAME, 0.5, 1.0, trusted=("fill=1",))  # often each row's share of the longest
    if (port.shape or ())[-1:] == (4,) and _BOXES.fullmatch(port.name):
        return Role("boxes", BY_NAME)
    sets_size = clues.get("knob") or clues.get("size")
    if "size" in clues and re.search("size|shape", port.name, re.IGNORECASE):
        return Role("size", f"sets a size in {clues['size'][0][1]}", 1, _SMALL_COUNT)
    if sets_size or (few and any(other.fixed_count is None or other.fixed_count > _FEW for other in space.inputs)):
        around = [round(mark + side * (abs(mark) / 5 or 0.5), 6) for mark in marks for side in (1, -1)]
        around = [value for value in around if value > 0 or not (sets_size or "positive" in clues)]
        reason = f"sets a size in {sets_size[0][1]}" if sets_size else "a small float input"
        return Role("knob", reason, 0.5, 1.5, landmarks=tuple(around))
    if "positive" in clues:
        return Role("positive", f"it reaches {clues['positive'][0][1]}")
    return Role("real", "its type", -4.0, 4.0)


def _integer(port: Port, clues: Clues, space: Space, few: bool, marks: list[float]) -> Role:
    name, per_row = port.name.lower(), _is_per_row(port)
    if "length" in clues or _named_lengths(port):
        clue, node = clues["length"][0] if "length" in clues else (Clue("length"), "")
        reason = f"compared with positions in {node}" if node else BY_NAME
        if math.isfinite(clue.high):
            return Role("length", reason, 1, int(clue.high))
        # A stream's counters measure what came before, which is no dim of this call.
        guess = None if _COUNTER.search(name) else measured_dim(port, space)
        if dim := clue.dim if clue.dim in space.labels.values() else guess:
            return Role("length", reason, 1, _UNBOUNDED, dim)
        if len(marks) > _FEW and sorted(marks) == list(range(len(marks))):  # the positions of a fixed axis
            return Role("length", f"compared with positions in {clues['selector'][0][1]}", 1, len(marks))
    if "count" in clues:
        clue, node = min(clues["count"], key=lambda found: found[0].high)
        dim = clue.dim if clue.dim in space.labels.values() else None
        high = int(clue.high) if math.isfinite(clue.high) else 1 if clue.dim and not dim else _SMALL_COUNT
        return Role("count", f"a count in {node}", 1, high, dim)
    if "choice" in clues:
        return Role("choice", f"the keys of {clues['choice'][0][1]}", landmarks=_marks(clues, "choice"))
    if "size" in clues and "mask" not in name:
        return Role("size", f"sets a size in {clues['size'][0][1]}", 1, _SMALL_COUNT)
    if "axes" in clues:
        return Role("axes", f"the axes of {clues['axes'][0][1]}", 0, HIGHEST_RANK - 1)
    if "divisor" in clues:
        return Role("divisor", f"a divisor in {clues['divisor'][0][1]}", 1, 2 * _SMALL_COUNT)
    if marks and (few or (per_row and not set(marks) <= {0, 1})):
        return _selector(port, marks, clues["selector"][0][1])
    for kind in ("mask", "padding"):
        if kind in clues:
            reason = f"used as one by {clues[kind][0][1]}"
            return Role("selector", reason, landmarks=(1, 0)) if port.fixed_count == 1 else Role(kind, reason)
    if re.search("mask(?!ed)", name):
        return Role("mask", BY_NAME)
    if port.dtype.itemsize <= 2 and not few:
        return Role("quantised", "its type", *type_range(port))
    if "position" in name and not per_row:
        return Role("position", BY_NAME, 0, 511)
    least, most = type_range(port)
    others = [int(mark) for mark in marks if mark.is_integer() and least <= mark <= most and mark not in (0, 1)]
    return Role("unknown", "the graph gives no clue", landmarks=tuple(others))


def _selector(port: Port, marks: list[float], node: str) -> Role:
    named = [int(np.floor(mark)) for mark in marks]
    # Large constants are rates or sizes, whose likeliest other value is the half.
    others = [value // 2 if value >= 1000 else value + 1 for value in named]
    others += [value - 1 for value in named if 0 < value < 1000]
    low, high = type_range(port)
    values = tuple(value for value in dict.fromkeys(named + others) if low <= value <= high) or (0,)
    return Role("selector", f"compared in {node}", min(0, *values), max(values), landmarks=values)


def _shared_prefix(left: str, right: str) -> int:
    return sum(itertools.takewhile(bool, (a == b for a, b in zip(left, right, strict=False))))


def measured_dim(port: Port, space: Space, or_batch: bool = False) -> str | None:
    """The dim that a lengths input most likely measures: the last long axis of the input with the closest name."""
    own = {space.formula(label) for axis, label in space.labels.items() if axis.input == port.name}
    candidates = [
        (_shared_prefix(axis.input, port.name), -order, axis.position, label)
        for order, other in enumerate(space.inputs)
        for axis, label in space.labels.items()
        if axis.input == other.name != port.name and axis.position != ITEMS
        if (root := space.formula(label)) not in own and not isinstance(root, int)
        if or_batch or not (isinstance(root, str) and space.dims[root].kind == "batch")
    ]
    return max(candidates)[-1] if candidates else None
