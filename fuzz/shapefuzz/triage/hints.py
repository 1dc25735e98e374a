"""What the graph suggests about the sizes at which a fault shows, where it proves nothing. Runs must confirm it."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from hypothesis_onnx.analysis import analyse
from hypothesis_onnx.model.signature import Axis
from hypothesis_onnx.shapes.conditions import TRUE, Condition, any_of, at_least
from hypothesis_onnx.shapes.integer_forms import in_integers
from hypothesis_onnx.shapes.sizes import TooComplexError, substitute, variable
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.checks.step_mismatch import Drifted
from shapefuzz.core.faults import Fault
from shapefuzz.core.symptoms import Misdeclared
from shapefuzz.core.tangled import SafeStep, safe_step
from shapefuzz.search.oracle import Oracle


class Guess(NamedTuple):
    """The fault may show just where `shows` holds. That is claimed only for the sizes in `scope`."""

    shows: Condition
    scope: Condition = TRUE


def hints(oracle: Oracle, fault: Fault) -> Iterator[Guess]:
    """Yield the graph's guesses at the sizes of a wrong output shape, of mixing, or of an error."""
    symptom, proof = fault.symptom, oracle.proof
    if isinstance(symptom, Misdeclared):  # where the formula of the output departs from its declaration
        promises = proof.promises(oracle.variant.outputs)
        broken = any_of(~kept for output, _, kept in promises if output == symptom.output)
        yield Guess(_shorter_of_alike(in_integers(oracle.space.local(broken, fault.failing)), oracle, fault))
    if symptom.kind == "batch_mixing" and proof.rows and proof.whole_rows != TRUE:
        # Samples mix where there are several, and a Reshape does not keep each of them whole.
        has_neighbours = at_least(variable(proof.rows.dim), 2)
        yield Guess(has_neighbours & ~oracle.space.local(proof.whole_rows, fault.failing))
    if isinstance(symptom, Drifted):  # it runs the past as tokens too, so what counts is often their total
        yield from _by_total_length(oracle, fault, symptom)
    if symptom.kind == "error":
        # Where the sides must be multiples of some number, the node may have a further limit among those multiples.
        steps = [safe_step(limit.demand, oracle.space) for limit in proof.limits]
        if safe := next((safe for safe in steps if safe and safe.step > 1), None):
            with contextlib.suppress(TooComplexError):
                yield from _on_multiples(oracle, symptom.node, safe)


def _shorter_of_alike(broken: Condition, oracle: Oracle, fault: Fault) -> Condition:
    """Return where a Reshape regroups the samples, if that says more briefly where an output has the wrong shape.

    After view(-1, 96), `hours // 4 != 12` says what `batch != (batch * (hours // 4)) // 12` does. It is enough that the
    solver finds no size at which the two differ, since runs must confirm a guess anyway.
    """
    proof = oracle.proof
    regroups = ~oracle.space.local(proof.whole_rows, fault.failing)
    if not regroups.variables or regroups.weight >= broken.weight:
        return broken
    differ = (regroups & ~broken) | (broken & ~regroups)
    return regroups if solve(differ & proof.runs, least=proof.least) is None else broken


def _by_total_length(oracle: Oracle, fault: Fault, symptom: Drifted) -> Iterator[Guess]:
    """Yield the guess that steps go wrong once the past and the new tokens together are as long as they are here."""
    space = oracle.space
    cut = [Axis(name, position) for name, position in symptom.params.state.cut.items()]
    lengths = {space.formula(space.labels[axis]) for axis in cut if axis in space.labels}
    dims = [label for label, dim in space.dims.items() if dim.kind == "cache" or label in lengths]
    if len(dims) == 2:
        past, new = dims
        yield Guess(at_least(variable(past) + variable(new), fault.failing.sizes[past] + fault.failing.sizes[new]))


def _on_multiples(oracle: Oracle, node: str | None, safe: SafeStep) -> Iterator[Guess]:
    """Yield the sizes at which a node fails, from a new analysis in which each side is a multiple of the step.

    Other sides can make the sizes so tangled that the analysis gives up before it gets to this node.
    """
    space, variant = oracle.space, oracle.variant
    in_steps = {label: safe.step * variable(label) for label in safe.labels}
    sizes = {axis: substitute(space.size(label), in_steps) for axis, label in space.labels.items()}
    guards = analyse(variant.graph, variant.inputs, sizes).guards
    fails = any_of(guard.path & ~guard.condition for guard in guards if guard.node == node)
    if fails.variables and fails.variables <= space.dims.keys():
        shows = in_integers(fails).substitute({label: variable(label) // safe.step for label in safe.labels})
        yield Guess(shows, safe.condition)
