"""If, Loop and Scan."""

import dataclasses

from onnx import TensorProto

from hypothesis_onnx.model.graph import subgraphs
from hypothesis_onnx.ops.table import rule
from hypothesis_onnx.ops.values import Clue, Context, Use
from hypothesis_onnx.shapes.cases import either
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, at_least, equal
from hypothesis_onnx.shapes.elements import TRIP, spread
from hypothesis_onnx.shapes.node import AlwaysFailsError, Node, same_shape
from hypothesis_onnx.shapes.sizes import UNKNOWN, Expr, Size, has_unknown, maximum
from hypothesis_onnx.shapes.tensors import Origin, Tensor, UnknownError, replaced

# Each rehearsal of a body finds more of what changes from trip to trip. It is seldom more than two.
MOST_REHEARSALS = 4
# What exporters give as the trip count of a `while` loop is at least this.
NO_LIMIT = 2**31 - 1


def _truth(node: Node, tensor: Tensor) -> Condition:
    node.require(equal(tensor.count, 1))
    known = node.elements(tensor)[0] if tensor.is_small else None
    return known if isinstance(known, Condition) else at_least(node.unknown(), 1)


@rule("If")
def branch(node: Node, condition: Tensor) -> list[Tensor]:
    test = _truth(node, condition)
    bodies = node.get("then_branch"), node.get("else_branch")
    if (turn := node.walk.branch(test)) is not None:
        return node.walk.run(bodies[0 if turn else 1], []) or []
    then, otherwise = node.walk.run(bodies[0], [], test), node.walk.run(bodies[1], [], ~test)
    if then is None and otherwise is None:
        raise AlwaysFailsError
    return [either(test, *pair) for pair in zip(then or otherwise or [], otherwise or then or [], strict=True)]


def _carried(node: Node, counters: list[Tensor], states: list[Tensor], where: Condition) -> tuple[list[Tensor], bool]:
    """The states in a form that holds on every trip, and whether the body always asks for a further trip."""
    for _ in range(MOST_REHEARSALS):
        outputs = node.walk.rehearse(node.get("body"), [*counters, *states], where)
        wider = [_widened(node, *pair) for pair in zip(states, outputs[1:] if outputs else states, strict=False)]
        if wider == states:
            return states, outputs is None or outputs[0].contents == (TRUE,)
        states = wider
    raise UnknownError


def _widened(node: Node, state: Tensor, changed: Tensor) -> Tensor:
    """What the two have in common."""
    if state == changed:
        return state
    if state.length is not None:
        is_alike = (state.length == 0 or state.shape == changed.shape) and not any(
            map(has_unknown, changed.shape or ())
        )
        length = state.length if has_unknown(state.length) else node.unknown()
        return Tensor(changed.shape if is_alike else None, changed.element_type, length=length)
    if state.shape is None or changed.shape is None or state.rank != changed.rank:
        return Tensor(None, state.element_type)
    own = f"{UNKNOWN}{node.proto.name}#"
    return state.like(
        old if node.knows(equal(old, new)) or own in str(old) else node.unknown()
        for old, new in zip(state.shape, changed.shape, strict=True)
    )


def _stacked(node: Node, each: Tensor, trips: Size, axis: int = 0) -> Tensor:
    # The kernel raises if the shape differs from trip to trip.
    if any(map(has_unknown, each.dims)):
        node.may_fail()
    place = node.axis(axis, each.rank + 1)
    return each.like([*each.dims[:place], trips, *each.dims[place:]])


def _trips(use: Use, context: Context) -> Clue:
    """As many as there are rows in what the body reads by the number of its trip."""
    counters = [value.name for _, body in subgraphs(use.node) for value in body.input[:1]]
    limits = [Clue("count")]
    for later in (later for name in counters for later in context.follow(name)):
        op, axes = later.node.op_type, later.graph.constant(later.operand(3))
        if later.position == 1 and op in ("Gather", "Slice") and later.is_plain:
            rows = context.dim(later.operand(0), later.get("axis") if axes is None else int(sum(axes[:1])))
            limits.append(Clue("count", high=rows) if isinstance(rows, int) else Clue("count", dim=rows))
    return min(limits, key=lambda clue: (clue.high, not clue.dim))


@rule("Loop", takes={0: _trips})
def loop(node: Node, limit: Tensor | None, condition: Tensor | None, *initial: Tensor) -> list[Tensor]:
    starts = _truth(node, condition) if condition else TRUE
    most = node.elements(limit)[0] if limit else NO_LIMIT
    trips = node.reduce(maximum(most, 0)) if isinstance(most, int | Expr) else node.unknown()
    body, where = node.get("body"), starts & at_least(trips, 1)
    # The kernel gives the body a scalar or a vector of one, as the body declares.
    trip_shape, going_shape = ((1,) if value.type.tensor_type.shape.dim else () for value in body.input[:2])
    going = Tensor(going_shape or (condition.shape if condition else ()), TensorProto.BOOL, (TRUE,))

    def counters(is_counted: bool) -> list[Tensor]:
        return [Tensor(trip_shape, TensorProto.INT64, pattern=spread(0, trips - 1, is_counted, TRIP)), going]

    blank = [state.like() if state.length is None else state for state in initial]
    states, goes_on = _carried(node, counters(False), blank, where)
    is_counted = starts == TRUE and goes_on
    outputs = node.walk.run(body, [*counters(is_counted), *states], where)
    if not is_counted:
        if not isinstance(trips, Expr) and trips >= NO_LIMIT:
            node.may_fail()  # it may never end
        trips = node.unknown(trips)
    scanned = len(node.proto.output) - len(states)
    if outputs is None:
        return [*initial, *[Tensor()] * scanned]
    if scanned:
        node.unsure_if(equal(trips, 0))
    finals = [_final(*stages, trips) for stages in zip(blank, states, outputs[1:], strict=False)]
    return [*finals, *(_stacked(node, each, trips) for each in outputs[1 + len(states) :])]


def _final(first: Tensor, before: Tensor, after: Tensor, trips: Size) -> Tensor:
    """A state after the last trip. What grows by the same amount on every trip is known."""

    def final(start: Size, old: Size, new: Size) -> Size:
        return old if has_unknown(new - old) else start + (new - old) * trips

    if first.length is not None and before.length is not None and after.length is not None:
        return dataclasses.replace(before, length=final(first.length, before.length, after.length))
    return before if before.shape is None else before.like(map(final, first.dims, before.dims, after.dims))


@rule("Scan", since=9)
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
