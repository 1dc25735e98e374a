"""The axis rules of If, Loop and Scan, which walk the nodes' subgraphs.

A trip is one run of a loop's body, and a state is a value that one trip hands to the next.
"""

from collections.abc import Callable, Sequence

import onnx

from hypothesis_onnx.axes.flow import How
from hypothesis_onnx.axes.step import Step
from hypothesis_onnx.axes.table import axis_rule
from hypothesis_onnx.axes.values import FREE, SIZED, Kind, Value, rows_at
from hypothesis_onnx.model.graph import reachable, reads
from hypothesis_onnx.shapes.conditions import Condition
from hypothesis_onnx.shapes.sizes import variables
from hypothesis_onnx.shapes.tensors import Origin, UnknownError

# Each walk of a body finds the rows in more of its states. It is seldom more than two.
MOST_WALKS = 5


def _either(step: Step, first: Value, second: Value) -> Value:
    """Return what holds for a value that may be the one or the other, as after an If.

    It has a place for the rows only if both hold them alike.
    """
    if first.kind is Kind.FREE and second.kind is Kind.FREE:
        return FREE
    leader, other = (second, first) if first.is_flat or first.place is None else (first, second)
    if leader.place is None and not leader.reads_rows and not other.reads_rows:
        return SIZED
    ours, theirs = leader.place, other.place
    if ours and theirs and ours.axis == theirs.axis and (other.is_flat or step.sizes.are_alike(ours, theirs)):
        joined = Value(
            Kind.PLACED,
            ours,
            reads_rows=first.reads_rows or second.reads_rows,
            by_place=first.by_place or second.by_place,
            is_flat=leader.is_flat,
            mover=leader.mover,
        )
    elif first.cause or second.cause:
        joined = FREE  # their causes, added below, make it unplaced
    else:
        joined = step.unproved(FREE)
    return joined.caused_by(first.cause, second.cause)


def _steered(step: Step, results: Sequence[Value], test: Value) -> list[Value]:
    """Return the results of an If, left unproved unless the test that chooses its branch is free of the rows."""
    if test.cause:
        return [result.caused_by(test.cause) for result in results]
    return [result if test.kind is Kind.FREE else step.unproved(result) for result in results]


@axis_rule("If", always=True, picks_causes=True)
def branch(step: Step) -> list[Value]:
    """Walk the branches of an If that this path may take, and return what holds after either."""
    test, tensor = step.take(0), step.tensor(0)
    then_branch, else_branch = step.get("then_branch"), step.get("else_branch")
    bodies = [then_branch, else_branch]
    known = tensor.contents[0] if tensor.contents and tensor.origin is not Origin.ASSUMED else None
    if isinstance(known, Condition) and not test.reads_rows:
        turn = step.walk.turn(known)
        if turn is not None:
            bodies = [then_branch if turn else else_branch]
        if step.walk.branches_on_rows(known):
            test = SIZED
    # The analysis has no shapes for a branch that this path does not take, or that always fails.
    taken = [body for body in bodies if all(port.name in step.walk.tensors for port in body.output)]
    results = step.walk.run(taken[0], [])
    if len(taken) > 1:
        results = [_either(step, *pair) for pair in zip(results, step.walk.run(taken[1], []), strict=True)]
    return _steered(step, results, test)


def _summary(value: Value) -> object:
    """Return what is compared to see whether a state has stopped changing. Causes are new objects on each walk."""
    return value._replace(mover=None, cause=None), value.is_mixed, value.is_doubted


def _settled(
    step: Step, initial: Sequence[Value], trip: Callable[[Sequence[Value]], list[Value]]
) -> tuple[list[Value], list[Value]]:
    """Walk a loop's body until its states stop changing. Return them, and the other results of the last walk.

    They then hold after any number of trips. `trip` walks the body once, and returns the new states first.
    """
    states = [state._replace(counts=()) for state in initial]
    for _ in range(MOST_WALKS):
        results = trip(states)
        wider = [_either(step, *pair) for pair in zip(states, results, strict=False)]
        if list(map(_summary, wider)) == list(map(_summary, states)):
            # A cause may take several trips to pass from one state to another.
            causes = [state.cause for state in wider]
            finals = [state.caused_by(*causes) if state.cause else state for state in wider]
            return finals, results[len(states) :]
        states = wider
    raise UnknownError


def _stacked(each: Value, axis: int) -> Value:
    """Return the value for the results of all trips, stacked on a new axis, which may push the rows' axis back."""
    each = each._replace(counts=())
    return each.along(each.place.axis + 1) if each.place and axis <= each.place.axis else each


@axis_rule("Loop", always=True, picks_causes=True)
def loop(step: Step) -> list[Value]:
    """A Loop keeps rows apart if its body does, and the number of its trips has nothing to do with them."""
    body = step.get("body")
    limit = step.take(0)
    initial = [step.take(slot) for slot in range(1, len(step.node.input))]
    if limit.kind is Kind.SIZED:
        raise UnknownError  # a loop over the rows picks each by its counter, and is no suspect for that

    def trip(states: Sequence[Value]) -> list[Value]:
        return step.walk.run(body, [FREE, *states])

    (goes_on, *finals), scanned = _settled(step, initial, trip)
    results = [*finals, *(_stacked(each, 0) for each in scanned)]
    if limit.kind is not Kind.FREE or goes_on.kind is not Kind.FREE:
        # Nor is one that goes on until every row is finished, since it usually holds the finished ones still.
        return [step.unproved(result) for result in results]
    # The number of trips, which is the length of each stacked result, has nothing to do with the rows.
    for index in range(len(finals), len(results)):
        step.sizes.unrelated |= variables(step.result(index).dims[0])
    return results


@axis_rule("Scan", always=True, picks_causes=True)
def scan(step: Step) -> list[Value]:
    """A Scan either steps along the rows, one in each trip, or along another axis, with all rows in each trip."""
    body, count = step.get("body"), step.get("num_scan_inputs")
    operands = [step.take(slot) for slot in range(len(step.node.input))]
    initial, inputs = operands[:-count], operands[-count:]
    # Among the operands and among the results, what is scanned comes after the states.
    given_input_axes = step.get("scan_input_axes", [0] * count)
    input_axes = [axis % step.rank(slot) for slot, axis in enumerate(given_input_axes, len(initial))]
    given_output_axes = step.get("scan_output_axes", [0] * (len(body.output) - len(initial)))
    output_axes = [axis % step.result(index).rank for index, axis in enumerate(given_output_axes, len(initial))]
    if any(value.axis == axis for value, axis in zip(inputs, input_axes, strict=True)):
        if any(value.axis != axis for value, axis in zip(inputs, input_axes, strict=True)):
            raise UnknownError
        return _scan_of_rows(step, initial, inputs, output_axes)
    if step.sizes.is_related(step.shape(len(initial))[input_axes[0]]):
        raise UnknownError  # the number of trips may change with the rows

    slices = []
    for value, axis in zip(inputs, input_axes, strict=True):
        each = value._replace(counts=())
        slices.append(each.along(each.place.axis - 1) if each.place and axis < each.place.axis else each)
    finals, scanned = _settled(step, initial, lambda states: step.walk.run(body, [*states, *slices]))
    return [*finals, *map(_stacked, scanned, output_axes)]


def _scan_of_rows(step: Step, initial: Sequence[Value], inputs: Sequence[Value], axes: Sequence[int]) -> list[Value]:
    """Return the results of a Scan that steps along the rows. `axes` are those on which it stacks its results.

    Each trip gets one row. Its results are that row's alone, unless they read a changing state or the other rows.
    """
    body, leader = step.get("body"), inputs[0]
    is_in_order = not any(step.get("scan_input_directions", ())) and not any(step.get("scan_output_directions", ()))
    is_alike = all(value.place and value.place.is_own_axis and not value.by_place for value in inputs)
    if leader.place is None or not is_in_order or not is_alike:
        raise UnknownError
    # Within the body the row counts as free, so sizes that it decides must not be trusted afterwards.
    unrelated = set(step.sizes.unrelated)
    try:
        finals, scanned = _settled(step, initial, lambda states: step.walk.run(body, [*states, *[FREE] * len(inputs)]))
    finally:
        step.sizes.unrelated = unrelated

    causes = [value.cause for value in inputs]
    changing = _changing_states(body, len(initial))
    results = []
    for port, final in zip(body.input, finals, strict=False):
        is_changed = port.name in changing
        results.append(step.suspected(final, How.WORKS_ALONG, leader).caused_by(*causes) if is_changed else final)
    for port, each, axis in zip(body.output[len(initial) :], scanned, axes, strict=True):
        result = rows_at(leader.place._replace(axis=axis)).caused_by(*causes, each.cause)
        if not changing.isdisjoint(_sources(body, port.name)):
            result = step.suspected(result, How.WORKS_ALONG, leader)
        elif each.kind is Kind.PLACED:
            result = step.suspected(FREE, How.PAIRS_ROWS, leader, each).caused_by(result.cause)
        elif each.kind is Kind.SIZED:
            result = step.unproved(result)
        results.append(result)
    return results


def _changing_states(body: onnx.GraphProto, count: int) -> set[str]:
    """The body's names for the states that it does not hand on as they came."""
    copied = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    pairs = zip(body.input[:count], body.output, strict=False)
    return {given.name for given, returned in pairs if copied.get(returned.name, returned.name) != given.name}


def _sources(body: onnx.GraphProto, name: str) -> set[str]:
    """The values of the body that this one is computed from."""
    producers = {output: node for node in body.node for output in node.output}
    return reachable([name], lambda value: reads(producers[value]) if value in producers else ())
