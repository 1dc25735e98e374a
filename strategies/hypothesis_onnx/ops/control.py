"""If, Loop and Scan.

A trip is one run of a loop's body, and a state is a value that one trip hands to the next. A body is not analysed trip
by trip, but on inputs that stand for every trip at once. A dry run is such an analysis whose guards are thrown away.
"""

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
# A Loop's body gets the trip's number and the condition before its states, and gives the condition before them.
_FIRST_STATE_INPUT = 2
_FIRST_STATE_OUTPUT = 1


def _truth(node: Node, tensor: Tensor) -> Condition:
    """Return the condition under which a one-element bool is true. If the data decide it, nothing can prove it."""
    node.require(equal(tensor.count, 1))
    known = node.elements(tensor)[0] if tensor.is_small else None
    return known if isinstance(known, Condition) else at_least(node.unknown(), 1)


@rule("If", traits=("runs subgraph",))
def branch(node: Node, condition: Tensor) -> list[Tensor]:
    """Give the results of the side that this path takes, or else those of both sides, joined by the condition."""
    test = _truth(node, condition)
    then_body, else_body = node.get("then_branch"), node.get("else_branch")
    turn = node.walk.branch(test)
    if turn is not None:
        return node.walk.run(then_body if turn else else_body, inputs=[]) or []
    then = node.walk.run(then_body, inputs=[], where=test)
    otherwise = node.walk.run(else_body, inputs=[], where=~test)
    if then is None and otherwise is None:
        raise AlwaysFailsError
    if then is None or otherwise is None:
        return then or otherwise or []  # a run only gets past the node by the side that does not always fail
    return [either(test, *pair) for pair in zip(then, otherwise, strict=True)]


def _widened(node: Node, state: Tensor, changed: Tensor) -> Tensor:
    """Return a form of the state that also covers `changed`, which is what one trip makes of it.

    Each size that the trip changes becomes an unknown size, so a cache that grows from [batch, 3] to [batch, 4] gives
    [batch, unknown].
    """
    if state == changed:
        return state
    if state.length is not None:  # a sequence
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
    """Return the output that collects `each` from every trip, along a new axis."""
    # The kernel raises if the shape differs from trip to trip.
    if any(map(has_unknown, each.dims)):
        node.may_fail()
    place = node.axis(axis, each.rank + 1)
    return each.like([*each.dims[:place], trips, *each.dims[place:]])


def _trips(use: Use, context: Context) -> Clue:
    """Say that an input is a trip count, no larger than the smallest table that the body reads by its trip number."""
    limits = [Clue("count")]
    for _, body in subgraphs(use.node):
        for counter in body.input[:1]:
            limits += filter(None, (_rows_read(later, context) for later in context.follow(counter.name)))
    # A fixed number of rows wins, and a named dim beats no limit at all.
    return min(limits, key=lambda clue: (clue.high, not clue.dim))


def _rows_read(use: Use, context: Context) -> Clue | None:
    """Limit a count to the length of the axis that a Gather or a Slice reads at it. None for any other use."""
    if use.position != 1 or use.node.op_type not in ("Gather", "Slice") or not use.is_plain:
        return None
    axes = use.graph.constant(use.operand(3))  # only a Slice has this operand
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
        """Return what the body gets on this trip: the trip's number, a true condition, and the states.

        `trip` may be a spread, which is any number in a range, and then stands for all trips.
        """
        # The kernel gives the body a scalar or a vector of one, as the body declares.
        declared = self.node.get("body").input[:_FIRST_STATE_INPUT]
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
        wider = [_widened(body.node, *pair) for pair in zip(body.states, outputs[_FIRST_STATE_OUTPUT:], strict=False)]
        if wider == body.states:
            return outputs[0].contents == (TRUE,)
        body.states = wider
    raise UnknownError


def _find_progressions(body: _Body, initial: Sequence[Tensor], inputs: list[Tensor]) -> dict[int, _Progression]:
    """Find the integer states that change by the same step on every trip, as the counters of TensorFlow's loops do.

    Each candidate goes into a dry run as a new symbol, for which `inputs` is changed in place. What comes out, less
    that symbol, is the step, which may be 0.
    """
    node = body.node
    starts: dict[int, Size] = {}
    symbols: dict[int, Size] = {}
    for place, (first, state) in enumerate(zip(initial, body.states, strict=True)):
        if state.element_type in INDEX_TYPES and state.length is None and state.shape in ((), (1,)):
            start = node.elements(first)[0]
            if isinstance(start, int | Expr):
                starts[place] = start
                symbols[place] = node.unknown_integer()
                inputs[_FIRST_STATE_INPUT + place] = state.following(state.dims, symbols[place])
    outputs = body.dry_run(inputs) if symbols else None
    if outputs is None:
        return {}
    progressions = {}
    for place, symbol in symbols.items():
        after = node.elements(outputs[_FIRST_STATE_OUTPUT + place])[0]
        if isinstance(after, int | Expr) and not has_unknown(after - symbol):
            progressions[place] = _Progression(starts[place], after - symbol)
    return progressions


def _goes_on_until_last_trip(body: _Body, trips: Size, condition: Tensor | None) -> bool:
    """Whether the body's condition can only become false once the trip count ends the loop anyway.

    The loop then makes every trip, so their number is known, and so are the indices of the last one.
    """
    trip = body.node.unknown()
    outputs = body.dry_run(body.inputs(trip, condition))
    goes_on = body.node.elements(outputs[0])[0] if outputs and outputs[0].is_small else None
    return isinstance(goes_on, Condition) and body.node.knows(goes_on | at_least(trip, trips - 1))


@rule("Loop", traits=("runs subgraph", "loops"), takes={0: _trips})
def loop(node: Node, limit: Tensor | None, condition: Tensor | None, *initial: Tensor) -> list[Tensor]:
    """Give the final states of a Loop, and then the outputs that it stacks from every trip.

    Dry runs first find a form of the states that holds on every trip. The body is then analysed once on that form, and
    its guards become the loop's. If the body may end the loop early, the number of trips is an unknown size.
    """
    is_entered = _truth(node, condition) if condition else TRUE
    stated_limit = node.elements(limit)[0] if limit else NO_LIMIT
    most_trips = node.reduce(maximum(stated_limit, 0)) if isinstance(stated_limit, int | Expr) else node.unknown()

    # A tensor's first elements need not be those of later trips, so only its shape and type are kept.
    first_states = [state.like() if state.length is None else state for state in initial]
    body = _Body(node, where=is_entered & at_least(most_trips, 1), states=first_states)
    any_trip = spread(0, most_trips - 1, is_reached=False, tag=TRIP)
    always_goes_on = _widen_states(body, any_trip, condition)
    body.progressions = _find_progressions(body, initial, body.inputs(any_trip, condition))

    # An index that is too large on the last trip is a sure failure only if that trip is sure to be made.
    makes_every_trip = node.knows(is_entered | equal(most_trips, 0)) and (
        always_goes_on or _goes_on_until_last_trip(body, most_trips, condition)
    )
    each_trip = spread(0, most_trips - 1, is_reached=makes_every_trip, tag=TRIP)
    outputs = node.walk.run(node.get("body"), body.inputs(each_trip, condition), body.where)
    trips = most_trips
    if not makes_every_trip:
        if not isinstance(most_trips, Expr) and most_trips >= NO_LIMIT:
            node.may_fail()  # it may never end
        trips = node.unknown(most_trips)

    stacked_count = len(node.proto.output) - len(initial)
    if outputs is None:
        # The body never runs or always fails, so a run that gets past the loop has made no trip.
        return [*initial, *[Tensor()] * stacked_count]
    if stacked_count:
        node.unsure_if(equal(trips, 0))  # no trip has given the stacked outputs a shape
    results = outputs[_FIRST_STATE_OUTPUT:]
    stages = zip(first_states, body.states, results, strict=False)
    finals = [_final(first, before, after, trips) for first, before, after in stages]
    stacked = [_stacked(node, each, trips) for each in results[len(initial) :]]
    return [*finals, *stacked]


def _final(first: Tensor, before: Tensor, after: Tensor, trips: Size) -> Tensor:
    """Return a state after the last trip. A size is known if it grows by the same amount on every trip.

    `first` is the state as it enters the loop. `before` and `after` are what any one trip gets and gives.
    """

    def final(start: Size, old: Size, new: Size) -> Size:
        return old if has_unknown(new - old) else start + (new - old) * trips

    if first.length is not None and before.length is not None and after.length is not None:
        return dataclasses.replace(before, length=final(first.length, before.length, after.length))
    return before if before.shape is None else before.like(map(final, first.dims, before.dims, after.dims))


@rule("Scan", since=9, traits=("runs subgraph", "loops"))
def scan(node: Node, *inputs: Tensor) -> list[Tensor]:
    """Give the final states of a Scan, and then the outputs that it stacks from every trip.

    The last inputs are scanned: each trip gets one slice of each, so they must be equally long. Nothing is predicted if
    the body changes the shape of a state.
    """
    count = node.get("num_scan_inputs")
    initial, scanned = [state.like() for state in inputs[:-count]], inputs[-count:]
    stated_axes = node.get("scan_input_axes", [0] * count)
    axes = [node.axis(axis, each.rank) for axis, each in zip(stated_axes, scanned, strict=True)]
    trips = scanned[0].dims[axes[0]]
    fits = all_of(equal(each.dims[axis], trips) for each, axis in zip(scanned, axes, strict=True))
    node.require(fits)
    node.unsure_if_empty(*inputs)
    slices = [each.following(replaced(each.dims, axis), None) for each, axis in zip(scanned, axes, strict=True)]
    # A slice of the caller's indices is still taken to be valid. Of any other, only the shape and type are kept.
    slices = [each if each.origin is Origin.GIVEN else each.like() for each in slices]
    body = node.get("body")
    outputs = node.walk.run(body, [*initial, *slices], fits & at_least(trips, 1))
    if outputs is None:
        raise UnknownError
    node.unsure_if(~all_of(same_shape(old.dims, new.dims) for old, new in zip(initial, outputs, strict=False)))
    stacked = outputs[len(initial) :]
    places = node.get("scan_output_axes", [0] * len(stacked))
    return [*initial, *(_stacked(node, each, trips, axis) for each, axis in zip(stacked, places, strict=True))]
