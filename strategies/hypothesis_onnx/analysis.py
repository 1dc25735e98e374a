"""Where a graph runs, read from the graph alone: each node's guard, and one formula for them all."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Literal, NamedTuple

from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import ITEMS, Axis, Port
from hypothesis_onnx.ops import rule_for
from hypothesis_onnx.semantics.names import suggests_mask
from hypothesis_onnx.shapes.capacities import Capacity
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, any_of, at_least, at_most
from hypothesis_onnx.shapes.edges import MOST_EDGES, Edge, find_edges
from hypothesis_onnx.shapes.elements import spread
from hypothesis_onnx.shapes.facts import lower_limits
from hypothesis_onnx.shapes.guards import BlindSpot, Guard, Reason, Route
from hypothesis_onnx.shapes.integer_forms import in_integers
from hypothesis_onnx.shapes.interpreter import Start, interpret
from hypothesis_onnx.shapes.overflows import with_overflow_guards
from hypothesis_onnx.shapes.reals import LARGEST_EXACT
from hypothesis_onnx.shapes.rounding import from_first_far_size
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import UNKNOWN, Size, TooComplexError, Values, variable, variables
from hypothesis_onnx.shapes.tensors import Origin, Tensor

__all__ = ["Analysis", "BlindSpot", "Edge", "Guard", "Path", "Prediction", "Reason", "Tensor", "ValueRange", "analyse"]


class ValueRange(NamedTuple):
    """The least and the greatest element of an input. Positions that count on are `past` to `past + new - 1`."""

    low: Size
    high: Size


class Prediction(NamedTuple):
    """What the analysis expects of a run at given sizes."""

    outcome: Literal["runs", "fails", "unknown"]
    # The first guard that is broken. In a graph with blind spots, the run may fail before it gets there.
    guard: Guard | None = None


@dataclass(frozen=True, eq=False)
class Path(Route):
    """A route through the graph, with what is taken for granted about the inputs on it."""

    # The least ordinary value of each variable: 1 for a size, 0 for a flag.
    least: Mapping[str, int]
    # What holds for every input, such as that a bool is at most 1.
    always: Condition

    @cached_property
    def formula(self) -> Condition:
        """Where the graph runs, given that it takes this path."""
        return simplify(in_integers(_joined(self.demands)), self.always & in_integers(self.condition), self.least)

    @property
    def demands(self) -> list[Condition]:
        """The conditions of the guards that the inputs' sizes and flags decide alone."""
        return [guard.condition for guard in self.guards if not guard.depends_on_data]

    def without(self, guards: Collection[Guard]) -> "Path":
        """Return this path as it would be if it did not have these guards."""
        if not guards:
            return self  # its formula is worked out already
        return dataclasses.replace(self, checks=tuple(check for check in self.checks if check not in guards))

    def first_breaks(self, guard: Guard) -> Condition:
        """Return the sizes at which a run gets as far as this guard, and breaks it."""
        return _joined([self.always, self.before(guard), ~guard.condition])


@dataclass(frozen=True, eq=False)
class Analysis:
    """What a graph demands of its inputs' sizes, with one path for each way through its branches."""

    paths: tuple[Path, ...]
    # The variables that stand for the value of a one-element input, each with that input's name.
    flags: Mapping[str, str]

    @cached_property
    def guards(self) -> tuple[Guard, ...]:
        return tuple(dict.fromkeys(guard for path in self.paths for guard in path.guards))

    def fails_at(self, guard: Guard) -> Condition:
        """Return sizes at which this is the first guard to be broken.

        They are all such sizes, unless the guard is an overflow or passes through floats. Then they are narrowed down
        so that the solver finds one at which the node really raises.
        """
        path = next(path for path in self.paths if guard in path.checks)
        fails = path.first_breaks(guard)
        if guard.raises_where is not None and guard.raises_where != FALSE:
            fails = _joined([fails, guard.raises_where])
        if guard.is_overflow or _has_floats(guard.condition):
            fails = _joined([fails, from_first_far_size(fails, guard.condition.variables)])
        return fails

    @cached_property
    def formula(self) -> Condition:
        """Where the graph runs, for sizes of 1 and more. Unless it `is_proved`, the graph may also fail inside it."""
        first = self.paths[0]
        if len(self.paths) == 1:
            return first.formula
        try:
            by_path = any_of(in_integers(path.condition) & path.formula for path in self.paths)
        except TooComplexError:
            return TRUE
        return simplify(by_path, first.always, first.least)

    @cached_property
    def blind_spots(self) -> tuple[BlindSpot, ...]:
        """What keeps the formula from being proved, at most one for each node."""
        spots: dict[str, BlindSpot] = {}
        for path in self.paths:
            for spot in _open_spots(path):
                spots.setdefault(spot.node, spot)
        return tuple(spots.values())

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        """The sizes from which some node behaves otherwise without raising. Each condition is given once."""
        edges: dict[Condition, Edge] = {}
        for path in self.paths:
            runs = _joined([path.always, *path.demands])
            for edge in (*_rounding_edges(path), *find_edges(path.thresholds, runs, path.least)):
                edges.setdefault(edge.condition, edge)
        return tuple(edges.values())[:MOST_EDGES]

    @property
    def is_proved(self) -> bool:
        """Whether the graph is proved to run at every size that meets the formula."""
        return not self.blind_spots

    def predict(self, values: Values, are_values_ordinary: bool = True) -> Prediction:
        """What a run does at these sizes and flags. Values are not ordinary if a mask has zeros, or ids are padding."""
        if not all(0 <= value <= LARGEST_EXACT for value in values.values()):
            return Prediction("unknown")
        try:
            path = next(path for path in self.paths if path.condition.holds(values))
            return _predict(path, values, are_values_ordinary)
        except (KeyError, StopIteration):
            return Prediction("unknown")


def analyse(
    graph: Graph,
    inputs: tuple[Port, ...],
    sizes: Mapping[Axis, Size] | None = None,
    values: Mapping[str, "Size | ValueRange"] = MappingProxyType({}),
) -> Analysis:
    """Work out from the graph alone at which sizes of its inputs it runs.

    `sizes` gives a size or a formula for some axes, in place of what they declare. `values` gives the value of some
    inputs' elements, or their range.
    """
    tensors = {port.name: _input(port, sizes or {}) for port in inputs}
    least = dict.fromkeys(sorted(_size_variables(tensors.values())), 1)
    flags: dict[str, str] = {}
    always = TRUE
    for port in inputs:
        tensor = tensors[port.name]
        if port.name in values:
            value = values[port.name]
            pattern = spread(*value, is_reached=True) if isinstance(value, tuple) else value
            tensors[port.name] = _filled(dataclasses.replace(tensor, origin=Origin.COMPUTED), port, pattern)
        elif tensor.origin is Origin.GIVEN and port.fixed_count == 1 and port.container == "tensor":
            # A single integer or bool may decide a size or a branch, so it gets a variable of its own.
            name = f"{port.name}:value" if port.name in least else port.name
            flags[name] = port.name
            tensors[port.name] = _filled(tensor, port, variable(name))
            if port.type_name == "bool":
                always &= at_most(variable(name), 1)
        elif tensor.origin is Origin.GIVEN and suggests_mask(port.name):
            # An ordinary mask is all ones. Guards that rest on this are marked as assuming values.
            tensors[port.name] = _filled(dataclasses.replace(tensor, origin=Origin.ASSUMED), port, 1)

    start = Start(tensors, always, lower_limits(least))
    routes = interpret(graph, rule_for, start)
    analysis = _concluded(routes, always, least, flags)
    if not analysis.is_proved:
        return analysis  # it claims nothing that an overflow could make false, and its edges show where one starts

    def read_again(exact: frozenset[Capacity]) -> list[Route]:
        return interpret(graph, rule_for, start._replace(exact=exact))

    guarded = with_overflow_guards(routes, least, read_again)
    return analysis if guarded is routes else _concluded(guarded, always, least, flags)


def _concluded(routes: list[Route], always: Condition, least: Mapping[str, int], flags: Mapping[str, str]) -> Analysis:
    """Make the analysis from the routes. Of the flags, the variables for one-element inputs, keep those that matter."""
    used = {name for route in routes for name in _deciding(route)}
    flags = {name: source for name, source in flags.items() if name in used}
    always = all_of(part for part in always.conjuncts if part.variables <= used)
    least = {**least, **dict.fromkeys(flags, 0)}
    return Analysis(tuple(Path(**vars(route), least=least, always=always) for route in routes), flags)


def _input(port: Port, sizes: Mapping[Axis, Size]) -> Tensor:
    """Return what is known of an input: its sizes, with a variable for each dynamic one that `sizes` does not give."""

    def size(position: int, declared: int | str | None) -> Size:
        axis = Axis(port.name, position)
        return sizes.get(axis, declared if isinstance(declared, int) else variable(declared or str(axis)))

    is_discrete = port.type_name == "bool" or "int" in port.type_name
    return Tensor(
        None if port.shape is None else tuple(size(*entry) for entry in enumerate(port.shape)),
        port.element_type,
        origin=Origin.GIVEN if is_discrete else Origin.COMPUTED,
        length=size(ITEMS, None) if port.container == "sequence" else None,
        is_present=at_least(variable(f"{UNKNOWN}{port.name} is given"), 1) if port.optional else TRUE,
    )


def _filled(tensor: Tensor, port: Port, value: Size) -> Tensor:
    """Return the input with this value or pattern as its elements, if it is a plain tensor of known rank."""
    if tensor.shape is None or port.container != "tensor" or port.optional:
        return tensor
    return tensor.following(tensor.shape, at_least(value, 1) if port.type_name == "bool" else value)


def _size_variables(tensors: Iterable[Tensor]) -> set[str]:
    """Return the variables in the tensors' shapes and in the sequences' lengths."""
    sizes: set[Size] = set()
    for tensor in tensors:
        sizes.update(tensor.shape or ())
        sizes.add(tensor.length or 0)
    return {name for size in sizes for name in variables(size)}


def _deciding(route: Route) -> set[str]:
    """Return the variables that decide a size, a branch or a failure on this route.

    An input of one element counts as a flag only if its variable is among these on some route.
    """
    names = _size_variables(route.tensors.values()) | route.condition.variables
    for check in route.checks:
        names |= check.condition.variables
    for spot in route.blind_spots:
        names |= spot.where.variables
    return names


def _has_floats(condition: Condition) -> bool:
    """Whether the condition has a rounded float in it, which no proof can reason about."""
    return in_integers(condition) != condition


def _rounding_edges(path: Path) -> Iterator[Edge]:
    """Yield the far sizes at which a float first rounds wrongly. The formula cannot lead the search there."""
    for guard in path.guards:
        names = guard.condition.variables
        if len(names) == 1 and not guard.depends_on_data and _has_floats(guard.condition):
            far = from_first_far_size(path.first_breaks(guard), names)
            if far != TRUE:
                yield Edge(guard.node, far)


def _joined(conditions: Iterable[Condition]) -> Condition:
    """Return the `and` of the conditions. If that is too complex the later ones are left out, so it allows more."""
    joined = TRUE
    for condition in conditions:
        try:
            joined &= condition
        except TooComplexError:
            break
    return joined


def _open_spots(path: Path) -> Iterable[BlindSpot]:
    """Yield the blind spots that matter. One does no harm at sizes where the graph fails in any case."""
    runs = _joined([path.always, path.condition, *path.demands])
    # Guards that follow an unpredictable node take for granted that it was not.
    is_unsure = any(check.kind == "unsure" and check.depends_on_data for check in path.checks)
    is_harmless: dict[tuple[Reason, Condition], bool] = {}
    for spot in path.blind_spots:
        key = spot.reason, spot.where
        if key not in is_harmless:
            given = TRUE if is_unsure or spot.reason is Reason.UNPREDICTABLE else runs
            is_harmless[key] = is_impossible(spot.where, given, path.least)
        if not is_harmless[key]:
            yield spot
    for guard in path.guards:
        if guard.is_guess:
            yield BlindSpot(guard.node, Reason.STALE_SHAPE, ~guard.condition)
        if not guard.depends_on_data and (_has_floats(guard.condition) or _has_floats(guard.path)):
            yield BlindSpot(guard.node, Reason.NOT_INTEGER)
    # If the demands are too large to be joined, the joining stops before it gets to the FALSE.
    if path.guards and _joined([*path.demands, FALSE]) != FALSE:
        yield BlindSpot(path.guards[-1].node, Reason.TOO_COMPLEX)


def _predict(path: Path, values: Values, are_values_ordinary: bool) -> Prediction:
    """Return what the first broken check predicts. If none is broken the graph runs, unless a blind spot holds."""
    for check in path.checks:
        if check.depends_on_data or check.condition.holds(values):
            continue
        has_other_values = check.assumes_values and not are_values_ordinary
        may_be_harmless = check.raises_where is not None and not check.raises_where.holds(values)
        if check.is_certain and not has_other_values and not may_be_harmless:
            return Prediction("fails", check)
        return Prediction("unknown")
    is_blind = any(where.holds(values) for where in {spot.where for spot in path.blind_spots})
    return Prediction("unknown" if is_blind else "runs")
