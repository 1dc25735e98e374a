"""Weighs the clues about each input into one role.

A role says what an input's values mean, such as ids or a mask, and in which range they must lie. A clue is what one
operator shows about that: a Gather from a table of 100 rows takes them for indices up to 99.
"""

import dataclasses
import functools
import math
import re
from typing import NamedTuple

import onnx

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.roles import Role
from hypothesis_onnx.inputs.space import Constraint, Space
from hypothesis_onnx.model.graph import Graph, int_attribute, reachable
from hypothesis_onnx.model.signature import HIGHEST_RANK, ITEMS, Axis, Port
from hypothesis_onnx.ops import has_any_trait, nodes_with, operator_of
from hypothesis_onnx.ops.values import Clue, Context, Kind, Shapes, Use, dim_of
from hypothesis_onnx.semantics import names
from hypothesis_onnx.semantics.flow import uses_of
from hypothesis_onnx.shapes.conditions import at_least, equal
from hypothesis_onnx.shapes.sizes import Size, minimum, variable

# An input with no more elements than this is a setting, not data.
_FEW = 4
# Counts and sizes cost time, so they stay small unless the graph shows a limit.
_SMALL_COUNT = 8
_LEAST_POSITIVE = 0.01
_UNBOUNDED = 2**31 - 1
# Positions that nothing bounds are taken to index the usual table of 512 rows.
_LAST_USUAL_POSITION = 511
# A constant from here on is a sample rate or a size.
_LEAST_RATE = 1000
# The patches of a picture are merged two by two.
_PATCHES_PER_BLOCK = 4
# A picture's grid is its frames, rows and columns of patches.
_GRID_COLUMNS = 3
# A box is two corners.
_BOX_COLUMNS = 4


class _Sighting(NamedTuple):
    """A clue, with the use of the input that gave it."""

    clue: Clue
    use: Use

    @property
    def node(self) -> str:
        return self.use.graph.describe(self.use.node.name)


def infer_roles(space: Space, graph: Graph, shapes: Shapes) -> Space:
    """Give each input of the space its role."""
    roles = {}
    for port in space.inputs:
        reader = _RoleReader(port, space, graph, shapes)
        role = reader.role()
        low, high = type_range(port)
        roles[port.name] = dataclasses.replace(
            role, low=max(role.low, low), high=min(role.high, high), users=reader.users, optional=port.optional
        )
        if role.kind == "grid" and role.dim:
            space = space.constrained(_whole_grids(port, role.dim, space))
    return dataclasses.replace(space, roles=roles)


def type_range(port: Port) -> tuple[float, float]:
    """The least and the greatest value that an input's type holds."""
    if port.is_float or port.type_name == "string":
        return -math.inf, math.inf
    if port.type_name == "bool":
        return 0, 1
    bits = int(re.sub(r"\D", "", port.type_name))
    if port.type_name.startswith("u"):
        return 0, min(2**bits, 2**63) - 1
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def _whole_grids(port: Port, patches: str, space: Space) -> Constraint:
    """Return the constraint on the dim `patches`, for an input that gives each picture's grid of patches.

    The patches must come in whole blocks, and each picture must have one block at least.
    """
    first = Axis(port.name, 0)
    pictures = variable(space.labels[first]) if first in space.labels else (port.fixed_count or 0) // _GRID_COLUMNS
    count = variable(patches)
    are_whole = equal(count % _PATCHES_PER_BLOCK, 0) & at_least(count, _PATCHES_PER_BLOCK * pictures)
    return Constraint(are_whole, Basis.NAMED)


def _by_name(role: Role) -> Role:
    """Mark a role as resting on the input's name alone."""
    return dataclasses.replace(role, basis=Basis.NAMED, reason="going by its name")


class _RoleReader:
    """Collects what the operators take one input's values for. Where clues disagree, the order of the tests decides."""

    def __init__(self, port: Port, space: Space, graph: Graph, shapes: Shapes) -> None:
        self._port, self._space, self._graph, self._shapes = port, space, graph, shapes
        self._clues: dict[Kind, list[_Sighting]] = {}
        context = Context(port, shapes, functools.partial(uses_of, graph=graph))
        users = set()
        for use in uses_of(port.name, graph):
            entry = operator_of(use.node)
            if not (entry.passes and entry.passes(use)):
                users.add(use.node.name)
            for read in entry.takes.get(use.position, ()):
                if clue := read(use, context):
                    self._clues.setdefault(clue.kind, []).append(_Sighting(clue, use))
        # The nodes that use the values as they are.
        self.users = frozenset(users)
        self._is_setting = port.fixed_count is not None and port.fixed_count <= _FEW
        self._is_one_per_row = (port.shape or ())[1:] in ((), (1,))
        self._is_named_lengths = self._is_one_per_row and names.suggests_lengths(port.name)
        # The numbers that the graph compares the input with.
        self._compared_with = [float(mark) for mark in self._landmarks("selector")]

    def _landmarks(self, kind: Kind) -> tuple[float | str, ...]:
        """Return the distinct constants that the clues of this kind name, such as the keys of a lookup."""
        return tuple(dict.fromkeys(mark for clue, _ in self._clues.get(kind, ()) for mark in clue.landmarks))

    def _first_node(self, kind: Kind) -> str:
        """Describe the node that gave the first clue of this kind, for a role's reason."""
        return self._clues[kind][0].node

    def _is_label(self, dim: str | None) -> bool:
        """Return whether this is the dim of some input's axis, and not a size that the graph computes."""
        return dim in self._space.labels.values()

    def role(self) -> Role:
        """Return the first role that fits. A method for a special role returns None where that does not fit."""
        if role := self._by_type() or self._segments_role() or self._index_role() or self._set_by_operator():
            return role
        is_length = "length" in self._clues and self._is_named_lengths
        return self._float_role() if self._port.is_float and not is_length else self._integer_role()

    def _by_type(self) -> Role | None:
        """Return the role of a string, a map or a bool, or that of a mask which is summed into a length."""
        port = self._port
        if port.type_name == "string":
            return Role("text", "its type", landmarks=self._landmarks("text"))
        if port.container == "map":
            keys = self._landmarks("text") or self._landmarks("choice")
            return Role("real" if port.is_float else "unknown", "its type", landmarks=keys)
        # A mask that is summed into a length may hold no 0.
        summed = [seen for seen in self._clues.get("mask", ()) if seen.clue.low == 1]
        may_be_mask = len(port.shape or ()) > 1 or names.suggests_mask(port.name)
        if summed and may_be_mask and "index" not in self._clues:
            return Role("mask", f"summed into a length by {summed[0].node}", trusted=("fill=1",))
        if port.type_name != "bool":
            return None
        if port.fixed_count == 1:
            return Role("selector", "its type", landmarks=(0, 1))
        return Role("padding" if names.suggests_hiding_with_one(port.name) else "mask", "its type")

    def _segments_role(self) -> Role | None:
        """Return the role of an input that cuts the rows of another into parts.

        It may give the parts' lengths, as for a Split, each picture's grid of patches, or the offsets at which the
        parts start.
        """
        port, space = self._port, self._space
        for seen in self._clues.get("parts", ()):
            if self._is_label(seen.clue.dim):
                return Role("parts", f"the split of {seen.node}", low=0, high=_UNBOUNDED, dim=seen.clue.dim)
        if (port.shape or ())[1:] == (_GRID_COLUMNS,):
            for axis, label in space.labels.items():
                if axis.position == 0 and names.suggests_patch_grid_of(port.name, axis.input):
                    return _by_name(Role("grid", "", low=0, high=_UNBOUNDED, dim=label))
        is_list = not port.is_float and not port.fixed_count and len(port.shape or ()) == 1
        if not is_list or not names.suggests_part_bounds(port.name):
            return None
        dim = measured_dim(port, space, or_batch=True)
        if dim is None or any(axis.position for axis in space.axes_of(dim)):  # only a first axis is cut into parts
            return None
        trusted = () if names.suggests_starts_only(port.name) else ("bounds",)
        return _by_name(Role("offsets", "", low=0, high=_UNBOUNDED, dim=dim, trusted=trusted))

    def _index_role(self) -> Role | None:
        """Return the role of an input whose values are looked up in tables, as token ids are in an embedding.

        Its range fits the smallest of those tables, so that no generated index is out of bounds. Return None if no
        operator takes the values for indices.
        """
        if "index" not in self._clues:
            return None
        clues = [seen.clue for seen in self._clues["index"]]
        smallest_table = min(self._clues["index"], key=lambda seen: seen.clue.high)
        reason = f"the table of {smallest_table.node}"
        if columns := self._column_ranges(clues):
            # The role's own range is the one that the columns have in common.
            lows, highs = zip(*columns, strict=True)
            common_high = min(highs)
            common_low = min(max(lows), common_high)
            return Role("index", reason, low=common_low, high=common_high, columns=columns)

        low = max(0, *(int(clue.low) for clue in clues))
        high = int(min(smallest_table.clue.high, _UNBOUNDED))
        # A table of dynamic size limits the indices too: to one of the inputs' dims, plus an offset.
        dynamic_tables = [clue for clue in clues if clue.dim]
        limits = [(str(clue.dim), offset) for clue in dynamic_tables if (offset := self._offset(clue)) is not None]
        dim: str | None = None
        dim_offset: Size = 0
        if limits:
            # A role names only one dim, so the least of all the limits is written as an offset from the first.
            dim, _ = limits[0]
            last_index = minimum(*(variable(name) + offset for name, offset in limits))
            dim_offset = last_index - variable(dim)
        elif dynamic_tables:  # a table whose size is computed is only sure to have a first row
            high = low
        kind: Kind = "position" if names.suggests_position_ids(self._port.name) else "index"
        special_ids = tuple(int(mark) for mark in self._compared_with if mark.is_integer())
        return Role(kind, reason, low=min(low, high), high=high, dim=dim, dim_offset=dim_offset, landmarks=special_ids)

    def _column_ranges(self, clues: list[Clue]) -> tuple[tuple[int, int], ...]:
        """The range of each column of a table of categories, or nothing if one range will do for all."""
        if not all(clue.columns for clue in clues):
            return ()
        width = int((self._port.shape or (0,))[-1] or 0)
        ranges = []
        for column in range(width):
            spans = [clue.columns[column] for clue in clues if column in clue.columns]
            lows, highs = zip(*spans or [(0, 1)], strict=True)  # a column that indexes no table takes 0 and 1
            low, high = max(0, *lows), min(highs)
            ranges.append((min(low, high), high))
        return tuple(ranges) if len(set(ranges)) > 1 else ()

    def _offset(self, clue: Clue) -> "Size | None":
        """What is added to the clue's dim to give the greatest value. None if it needs a size that no input has."""
        if not all(dim is None or self._is_label(dim) for dim in (clue.dim, *dict(clue.other_dims))):
            return None
        if not clue.dim:
            return 0
        return clue.dim_offset + sum(variable(name) * sign for name, sign in clue.other_dims)

    def _set_by_operator(self) -> Role | None:
        """Return the role of an input for which an operator takes only certain values.

        That is the total length for a fused attention, the scales of a Resize, or floats within a function's domain.
        """
        clues = self._clues
        for seen in clues.get("total", ()):
            if (offset := self._offset(seen.clue)) is not None:
                high = int(min(seen.clue.high, _UNBOUNDED))
                reason = f"the cache of {seen.node}"
                return Role("total", reason, low=0, high=high, dim=seen.clue.dim, dim_offset=offset)
        if "scales" in clues:
            reason = f"the scales of {self._first_node('scales')}"
            return Role("scales", reason, low=clues["scales"][0].clue.low, high=2.0)
        if "range" in clues and self._port.is_float:
            low = max(float(clue.low) for clue, _ in clues["range"])
            if "positive" in clues:
                low = max(low, _LEAST_POSITIVE)
            top = min(float(clue.high) for clue, _ in clues["range"])
            if low < top:
                return Role("range", f"what {self._first_node('range')} is defined for", low, top)
        return None

    def _float_role(self) -> Role:
        """Return the role of a float input. With no sign of anything more special, it takes any floats."""
        port, clues = self._port, self._clues
        is_named_mask = names.suggests_mask(port.name)
        for kind in ("mask", "padding"):
            if kind in clues and (is_named_mask or not self._is_setting):
                return Role(kind, f"used as one by {self._first_node(kind)}")
        if "mask" in clues:
            return Role("selector", f"read as true or false by {self._first_node('mask')}", landmarks=(1, 0))
        if is_named_mask and "positive" not in clues:
            return _by_name(Role("selector", "", landmarks=(1, 0)) if port.fixed_count == 1 else Role("mask", ""))
        if self._is_named_lengths and not self._is_setting:  # often each row's share of the longest
            return _by_name(Role("scalar parameter", "", low=0.5, high=1.0, trusted=("fill=1",)))
        if (port.shape or ())[-1:] == (_BOX_COLUMNS,) and names.suggests_boxes(port.name):
            return _by_name(Role("boxes", ""))
        if "size" in clues and names.suggests_size(port.name):
            return Role("size", f"sets a size in {self._first_node('size')}", 1, _SMALL_COUNT)
        if parameter := self._scalar_parameter_role():
            return parameter
        if "positive" in clues:
            return Role("positive", f"it reaches {self._first_node('positive')}")
        return Role("real", "its type", low=-4.0, high=4.0)

    def _scalar_parameter_role(self) -> Role | None:
        """Return the role of a few floats beside the data, such as a speed or a temperature.

        They stay near 1, or near a threshold that the graph compares them with.
        """
        sets_size = self._clues.get("scalar parameter") or self._clues.get("size")
        has_data_beside = any(other.fixed_count is None or other.fixed_count > _FEW for other in self._space.inputs)
        if not sets_size and not (self._is_setting and has_data_beside):
            return None
        # Try both sides of each threshold, a fifth of it away, or 0.5 away from a threshold of 0.
        values = []
        for mark in self._compared_with:
            step = abs(mark) / 5 or 0.5
            values += [round(mark + step, 6), round(mark - step, 6)]
        if sets_size or "positive" in self._clues:
            values = [value for value in values if value > 0]
        values += [mark for seen in self._clues.get("selector", ()) for mark in _values_tested_for(seen)]
        reason = f"sets a size in {sets_size[0].node}" if sets_size else "a small float input"
        return Role("scalar parameter", reason, low=0.5, high=1.5, landmarks=tuple(dict.fromkeys(values)))

    def _integer_role(self) -> Role:
        """Return the role of an integer input, or of lengths given as floats. Guesses are tried last."""
        port, clues, marks = self._port, self._clues, self._compared_with
        if role := self._length_role() or self._count_role():
            return role
        if "choice" in clues:
            return Role("choice", f"the keys of {self._first_node('choice')}", landmarks=self._landmarks("choice"))
        if "size" in clues and not names.suggests_mask(port.name):
            return Role("size", f"sets a size in {self._first_node('size')}", 1, _SMALL_COUNT)
        if "axes" in clues:
            return Role("axes", f"the axes of {self._first_node('axes')}", 0, HIGHEST_RANK - 1)
        if "divisor" in clues:
            return Role("divisor", f"a divisor in {self._first_node('divisor')}", 1, 2 * _SMALL_COUNT)
        if marks and (self._is_setting or (self._is_one_per_row and not set(marks) <= {0, 1})):
            return self._selector_role()
        for kind in ("mask", "padding"):
            if kind in clues:
                reason = f"used as one by {self._first_node(kind)}"
                return Role("selector", reason, landmarks=(1, 0)) if port.fixed_count == 1 else Role(kind, reason)
        if names.suggests_mask(port.name):
            return _by_name(Role("mask", ""))
        if port.dtype.itemsize <= 2 and not self._is_setting:
            return Role("quantised", "its type", *type_range(port))
        if names.suggests_position_ids(port.name) and not self._is_one_per_row:
            return _by_name(Role("position", "", 0, _LAST_USUAL_POSITION))
        if computed := self._computed_index_role():
            return computed
        if product := self._weighs_looked_up_rows():
            return Role("mask", f"a factor in {product}", basis=Basis.GUESSED)
        least, most = type_range(port)
        others = [int(mark) for mark in marks if mark.is_integer() and least <= mark <= most and mark not in (0, 1)]
        return Role("unknown", "the graph gives no clue", landmarks=tuple(others), basis=Basis.GUESSED)

    def _weighs_looked_up_rows(self) -> str | None:
        """The node at which the input multiplies what an input of its own shape has looked up, as a mask does."""
        port, graph = self._port, self._graph
        alike = {other.name for other in self._space.inputs if other != port and other.shape == port.shape}
        if len(port.shape or ()) != 2 or not alike:
            return None
        lookups = [node for node in nodes_with(graph, "gathers") if not alike.isdisjoint(node.input[1:])]
        rows = graph.descendants(node.output[0] for node in lookups)
        for use in uses_of(port.name, graph):
            if use.node.op_type == "Mul" and use.operand(1 - use.position) in rows:
                return graph.describe(use.node.name)
        return None

    def _length_role(self) -> Role | None:
        """Return the role of an input that gives the length of each row of another, if its upper end can be found."""
        if "length" in self._clues:
            clue = self._clues["length"][0].clue
            role = Role("length", f"compared with positions in {self._first_node('length')}", 1, _UNBOUNDED)
        elif self._is_named_lengths:
            clue = Clue("length")
            role = _by_name(Role("length", "", 1, _UNBOUNDED))
        else:
            return None
        if math.isfinite(clue.high):
            return dataclasses.replace(role, high=int(clue.high))
        if self._is_label(clue.dim):
            return dataclasses.replace(role, dim=clue.dim)
        # A stream's counters measure what came before, which is no dim of this call.
        if not names.suggests_history(self._port.name) and (dim := measured_dim(self._port, self._space)):
            return dataclasses.replace(role, dim=dim)
        positions = sorted(self._compared_with)
        if len(positions) > _FEW and positions == list(range(len(positions))):  # those of a fixed axis
            return Role("length", f"compared with positions in {self._first_node('selector')}", 1, len(positions))
        return None

    def _count_role(self) -> Role | None:
        """Return the role of an input that says how many of something to take, such as the k of a TopK."""
        if "count" not in self._clues:
            return None
        tightest = min(self._clues["count"], key=lambda seen: seen.clue.high)
        clue = tightest.clue
        dim = clue.dim if self._is_label(clue.dim) else None
        if math.isfinite(clue.high):
            high = int(clue.high)
        elif clue.dim and not dim:  # it is bounded by a size that is computed, and only sure to be 1
            high = 1
        else:
            high = _SMALL_COUNT
        return Role("count", f"a count in {tightest.node}", low=1, high=high, dim=dim)

    def _selector_role(self) -> Role:
        """Return the role of a setting that the graph compares with constants: it takes those, and their neighbours."""
        named = [math.floor(mark) for mark in self._compared_with]
        # The likeliest other sample rate is half the one that is named.
        others = [value // 2 if value >= _LEAST_RATE else value + 1 for value in named]
        others += [value - 1 for value in named if 0 < value < _LEAST_RATE]
        low, high = type_range(self._port)
        values = tuple(value for value in dict.fromkeys(named + others) if low <= value <= high) or (0,)
        reason = f"compared in {self._first_node('selector')}"
        return Role("selector", reason, min(0, *values), max(values), landmarks=values)

    def _computed_index_role(self) -> Role | None:
        """Return the role of ids that reach a table through arithmetic, as when Keras wraps negative ones around.

        The arithmetic is not followed, so the range is a guess, which the first runs confirm or correct.
        """
        graph = self._graph

        def onward(value: str) -> list[str]:
            return [node.output[0] for node, _ in graph.consumers.get(value, ()) if _is_elementwise(node)]

        reached = reachable([self._port.name], onward)
        inputs = {port.name for port in self._space.inputs}
        for node in graph.nodes.values():
            if node.op_type != "Gather" or len(node.input) < 2 or node.input[1] not in reached:
                continue
            rows = dim_of(self._shapes, node.input[0], int_attribute(node, "axis"))
            is_alone = graph.ancestors([node.input[1]], by_value=True) & inputs == {self._port.name}
            if node.input[0] in graph.tensors and isinstance(rows, int) and rows > 2 and is_alone:
                return Role("index", f"the table of {graph.describe(node.name)}", 0, rows - 1, basis=Basis.GUESSED)
        return None


def _is_elementwise(node: onnx.NodeProto) -> bool:
    return bool(node.output) and has_any_trait(node, "rearranges", "casts", "copies", "logical", "broadcasts")


def _values_tested_for(seen: _Sighting) -> list[float]:
    """Return the constants of a comparison that themselves select a branch, such as a temperature of 0.

    They are ordinary values, however odd they look. One counts if the comparison answers otherwise for it than for the
    usual value of 1.
    """
    use = seen.use
    test = operator_of(use.node).comparison
    if test is None:
        return []

    def answer(value: float, mark: float) -> bool:
        return test(value, mark) if use.position == 0 else test(mark, value)

    marks = map(float, seen.clue.landmarks)
    return [mark for mark in marks if answer(mark, mark) != answer(1, mark)]


def _shared_prefix(left: str, right: str) -> int:
    """How many characters two names start with in common, by which `audio_lens` is matched to `audio`."""
    for place, (ours, theirs) in enumerate(zip(left, right, strict=False)):
        if ours != theirs:
            return place
    return min(len(left), len(right))


def measured_dim(port: Port, space: Space, or_batch: bool = False) -> str | None:
    """Return the dim that a lengths input most likely measures, or None if there is none.

    It is the last dynamic axis of the input with the closest name: `audio_lens` measures `time` in
    `audio[batch, time]`. Its own dims never count, and a batch only with `or_batch`.
    """
    own = {space.formula(label) for axis, label in space.labels.items() if axis.input == port.name}
    order = {other.name: place for place, other in enumerate(space.inputs)}
    candidates = []
    for axis, label in space.labels.items():
        size = space.formula(label)
        if axis.input == port.name or axis.position == ITEMS or size in own or isinstance(size, int):
            continue
        if isinstance(size, str) and space.dims[size].kind == "batch" and not or_batch:
            continue
        likeness = _shared_prefix(axis.input, port.name)
        # Among equally close names the earliest input wins, and within an input its last axis.
        candidates.append((likeness, -order[axis.input], axis.position, label))
    if not candidates:
        return None
    *_, best_label = max(candidates)
    return best_label
