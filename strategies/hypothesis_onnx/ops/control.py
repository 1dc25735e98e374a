"""If, Loop and Scan."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from onnx import TensorProto

from hypothesis_onnx.model.graph import subgraphs
from hypothesis_onnx.ops.table import rule
from hypothesis_onnx.ops.values import Clue, Context, Use
from hypothesis_onnx.shapes.cases import either
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, at_least, equal
from hypothesis_onnx.shapes.elements import TRIP, spread
from hypothesis_onnx.shapes.node import AlwaysFailsError, Node, same_shape
from hypothesis_onnx.shapes.sizes import UNKNOWN, Expr, Size, has_unknown, maximum, variables
from hypothesis_onnx.shapes.tensors import INDEX_TYPES, Origin, Tensor, UnknownError, replaced

# Each dry run of a body finds more of what changes from trip to trip. It is seldom more than two.
MOST_DRY_RUNS = 4
# What exporters give as the trip count of a `while` loop is at least this.
NO_LIMIT = 2**31 - 1


def _truth(node: Node, tensor: Tensor) -> Condition:
    node.require(equal(tensor.count, 1))
    known = node.elements(tensor)[0] if tensor.is_small else None
    return known if isinstance(known, Condition) else at_least(node.unknown(), 1)


@rule("If", traits=("runs subgraph",))
def branch(node: Node, condition: Tensor) -> list[Tensor]:
    test = _truth(node, condition)
    bodies = node.get("then_branch"), node.get("else_branch")
    turn = node.walk.branch(test)
    if turn is not None:
        return node.walk.run(bodies[0 if turn else 1], []) or []
    then, otherwise = node.walk.run(bodies[0], [], test), node.walk.run(bodies[1], [], ~test)
    if then is None and otherwise is None:
        raise AlwaysFailsError
    if then is None or otherwise is None:
        return then or otherwise or []  # a run only gets past the node by the side that does not always fail
    return [either(test, *pair) for pair in zip(then, otherwise, strict=True)]


def _widened(node: Node, state: Tensor, changed: Tensor) -> Tensor:
    """Return what a state has in common with what one trip makes of it."""
    if state == changed:
        return state
    if state.length is not None:
        has_known_items = not any(map(has_unknown, changed.shape or ()))
        keeps_shape = has_known_items and (state.length == 0 or state.shape == changed.shape)
        length = state.length if has_unknown(state.length) else node.unknown()
        return Tensor(changed.shape if keeps_shape else None, changed.element_type, length=length)
    if state.shape is None or changed.shape is None or state.rank != changed.rank:
        return Tensor(None, state.element_type)
    sizes = []
    for old, new in zip(state.shape, changed.shape, strict=True):
        is_widened = any(name.startswith(f"{UNKNOWN}{node.proto.name}#") for name in variables(old))
        sizes.append(old if is_widened or node.knows(equal(old, new)) else node.unknown())
    return state.like(sizes)


def _stacked(node: Node, each: Tensor, trips: Size, axis: int = 0) -> Tensor:
    # The kernel raises if the shape differs from trip to trip.
    if any(map(has_unknown, each.dims)):
        node.may_fail()
    place = node.axis(axis, each.rank + 1)
    return each.like([*each.dims[:place], trips, *each.dims[place:]])


def _trips(use: Use, context: Context) -> Clue:
    """A trip count may be as large as the smallest table that the body reads by the number of its trip."""
    limits = [Clue("count")]
    for _, body in subgraphs(use.node):
        for counter in body.input[:1]:
            limits += filter(None, (_rows_read(later, context) for later in context.follow(counter.name)))
    return min(limits, key=lambda clue: (clue.high, not clue.dim))


def _rows_read(use: Use, context: Context) -> Clue | None:
    if use.position != 1 or use.node.op_type not in ("Gather", "Slice") or not use.is_plain:
        return None
    axes = use.graph.constant(use.operand(3))
    axis = use.get("axis") if axes is None else int(sum(axes[:1]))
    rows = context.dim(use.operand(0), axis)
    return Clue("count", high=rows) if isinstance(rows, int) else Clue("count", dim=rows)


class _Progression(NamedTuple):
    """A whole number that a loop carries, and that changes by the same step on every trip."""

    start: Size
    step: Size


@dataclasses.dataclass
class _Body:
    """The body of a Loop, which runs where a condition holds."""

    node: Node
    where: Condition
    # The states, in a form that holds on every trip.
    states: list[Tensor]
    # By the position of their state.
    progressions: dict[int, _Progression] = dataclasses.field(default_factory=dict)

    def inputs(self, trip: Size, condition: Tensor | None) -> list[Tensor]:
        """Return what the body gets on this trip, which may be a spread over all trips."""
        # The kernel gives the body a scalar or a vector of one, as the body declares.
        declared = self.node.get("body").input[:2]
        trip_shape, going_shape = ((1,) if value.type.tensor_type.shape.dim else () for value in declared)
        counter = Tensor(None, TensorProto.INT64).following(trip_shape, trip)
        going = Tensor(going_shape or (condition.shape if condition else ()), TensorProto.BOOL, (TRUE,))
        states = list(self.states)
        for place, (start, step) in self.progressions.items():
            states[place] = states[place].following(states[place].dims, start + step * trip)
        return [counter, going, *states]

    def dry_run(self, inputs: list[Tensor]) -> list[Tensor] | None:
        return self.node.walk.dry_run(self.node.get("body"), inputs, self.where)


def _widen_states(body: _Body, any_trip: Size, condition: Tensor | None) -> bool:
    """Bring the states into a form that holds on every trip. Return whether the body always asks for another trip."""
    for _ in range(MOST_DRY_RUNS):
        outputs = body.dry_run(body.inputs(any_trip, condition))
        if outputs is None:
            return True
        wider = [_widened(body.node, *pair) for pair in zip(body.states, outputs[1:], strict=False)]
        if wider == body.states:
            return outputs[0].contents == (TRUE,)
        body.states = wider
    raise UnknownError


def _find_progressions(body: _Body, initial: Sequence[Tensor], inputs: list[Tensor]) -> dict[int, _Progression]:
    """Find the states that count the trips, as TensorFlow's loops have them, or that never change."""
    node = body.node
    starts: dict[int, Size] = {}
    symbols: dict[int, Size] = {}
    for place, (first, state) in enumerate(zip(initial, body.states, strict=True)):
        if state.element_type in INDEX_TYPES and state.length is None and state.shape in ((), (1,)):
            start = node.elements(first)[0]
            if isinstance(start, int | Expr):
                starts[place] = start
                symbols[place] = node.unknown_integer()
                inputs[2 + place] = state.following(state.dims, symbols[place])
    outputs = body.dry_run(inputs) if symbols else None
    if outputs is None:
        return {}
    progressions = {}
    for place, symbol in symbols.items():
        after = node.elements(outputs[1 + place])[0]
        if isinstance(after, int | Expr) and not has_unknown(after - symbol):
            progressions[place] = _Progression(starts[place], after - symbol)
    return progressions


def _goes_on_until_last_trip(body: _Body, trips: Size, condition: Tensor | None) -> bool:
    """Whether the body's condition can only become false once the trip count ends the loop anyway."""
    trip = body.node.unknown()
    outputs = body.dry_run(body.inputs(trip, condition))
    goes_on = body.node.elements(outputs[0])[0] if outputs and outputs[0].is_small else None
    return isinstance(goes_on, Condition) and body.node.knows(goes_on | at_least(trip, trips - 1))


@rule("Loop", traits=("runs subgraph", "loops"), takes={0: _trips})
def loop(node: Node, limit: Tensor | None, condition: Tensor | None, *initial: Tensor) -> list[Tensor]:
    starts = _truth(node, condition) if condition else TRUE
    most = node.elements(limit)[0] if limit else NO_LIMIT
    trips = node.reduce(maximum(most, 0)) if isinstance(most, int | Expr) else node.unknown()
    blank = [state.like() if state.length is None else state for state in initial]
    body = _Body(node, starts & at_least(trips, 1), blank)

    any_trip = spread(0, trips - 1, is_reached=False, tag=TRIP)
    always_goes_on = _widen_states(body, any_trip, condition)
    body.progressions = _find_progressions(body, initial, body.inputs(any_trip, condition))
    makes_every_trip = node.knows(starts | equal(trips, 0)) and (
        always_goes_on or _goes_on_until_last_trip(body, trips, condition)
    )
    each_trip = spread(0, trips - 1, is_reached=makes_every_trip, tag=TRIP)
    outputs = node.walk.run(node.get("body"), body.inputs(each_trip, condition), body.where)
    if not makes_every_trip:
        if not isinstance(trips, Expr) and trips >= NO_LIMIT:
            node.may_fail()  # it may never end
        trips = node.unknown(trips)

    stacked_count = len(node.proto.output) - len(initial)
    if outputs is None:
        return [*initial, *[Tensor()] * stacked_count]
    if stacked_count:
        node.unsure_if(equal(trips, 0))
    finals = [_final(*stages, trips) for stages in zip(blank, body.states, outputs[1:], strict=False)]
    return [*finals, *(_stacked(node, each, trips) for each in outputs[1 + len(initial) :])]


def _final(first: Tensor, before: Tensor, after: Tensor, trips: Size) -> Tensor:
    """Return a state after the last trip. A size is known if it grows by the same amount on every trip."""

    def final(start: Size, old: Size, new: Size) -> Size:
        return old if has_unknown(new - old) else start + (new - old) * trips

    if first.length is not None and before.length is not None and after.length is not None:
        return dataclasses.replace(before, length=final(first.length, before.length, after.length))
    return before if before.shape is None else before.like(map(final, first.dims, before.dims, after.dims))


@rule("Scan", since=9, traits=("runs subgraph", "loops"))
def scan(node: Node, *inputs: Tensor) -> list[Tensor]:
    count = node.get("num_scan_inputs")
    initial, scanned = [state.like() for state in inputs[:-count]], inputs[-count:]
    axes = [
        node.axis(axis, each.rank) for axis, each in zip(node.get("scan_input_axes", [0] * count), scanned, strict=True)
    ]
    trips = scanned[0].dims[axes[0]]
    fits = all_of(equal(each.dims[axis], trips) for each, axis in zip(scanned, axes, strict=True))
    node.require(fits)
    node.unsure_if_empty(*inputs)
    slices = [each.following(replaced(each.dims, axis), None) for each, axis in zip(scanned, axes, strict=True)]
    slices = [each if each.origin is Origin.GIVEN else each.like() for each in slices]
    body = node.get("body")
    outputs = node.walk.run(body, [*initial, *slices], fits & at_least(trips, 1))
    if outputs is None:
        raise UnknownError
    node.unsure_if(~all_of(same_shape(old.dims, new.dims) for old, new in zip(initial, outputs, strict=False)))
    stacked = outputs[len(initial) :]
    places = node.get("scan_output_axes", [0] * len(stacked))
    return [*initial, *(_stacked(node, each, trips, axis) for each, axis in zip(stacked, places, strict=True))]
