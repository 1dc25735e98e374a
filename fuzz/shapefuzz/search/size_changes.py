"""The sizes that a model has lost and gained against the ONNX file that it is compared with, from the two formulas."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from hypothesis_onnx.analysis import analyse
from hypothesis_onnx.inputs.identifiers import fresh_identifier
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Axis, Port, fed_ports
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, equal
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, variable
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.search.deciding import smallest_valid
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.proof import Proof


@dataclass(frozen=True)
class SizeChanges:
    """All are conditions on the model's free dims. A dim that only the other file has is under a name of its own."""

    # Where the other file runs.
    theirs: Condition
    # Where only it runs, and where only the model does. FALSE if there is no such size.
    lost: Condition
    gained: Condition


def size_changes(oracle: Oracle) -> SizeChanges | None:
    """Return the sizes lost and gained. None unless the reference is an ONNX file, and both formulas are proved."""
    reference = oracle.checks.criteria.reference
    if reference is None or reference.working is None or not reference.is_authority or not oracle.proof.stands:
        return None
    try:
        return _between(oracle.proof, reference.working.graph)
    except TooComplexError:
        return None


def lost_inputs(oracle: Oracle) -> list[Recipe]:
    """Return inputs that the reference should run and this model should refuse, so that the search shows the loss.

    There is at most one, a small one, for each setting of the inputs that select branches.
    """
    changes, space = size_changes(oracle), oracle.space
    if changes is None or changes.lost == FALSE:
        return []
    runs_only_there = changes.theirs & ~oracle.proof.runs
    if not runs_only_there.variables <= oracle.proof.least.keys():
        return []  # it depends on a dim that only the reference has, which no recipe can set
    found = [space.nearest_intended(smallest_valid(oracle.proof, base), runs_only_there) for base in oracle.bases]
    return [recipe for recipe in found if recipe]


# The search, triage and the report each ask for it.
@functools.lru_cache(maxsize=1)
def _between(proof: Proof, other: Graph) -> SizeChanges | None:
    """Analyse the other file in the model's own dims, and compare the formulas. None if it cannot be proved."""
    space, ports = proof.space, fed_ports(other.model.graph)
    if not all(_has_same_rank(port, space) for port in ports):
        return None
    sizes, fixed_here, fixed_there = _match_axes(space, ports)
    analysis = analyse(other, ports, sizes)
    if not analysis.is_proved:
        return None

    least = proof.least | dict.fromkeys(space.dims, 1)  # a formula says nothing of empty sizes
    theirs = space.free_condition(analysis.formula & fixed_there)
    ours = space.free_condition(proof.analysis.formula) & fixed_here
    given = space.free_condition(proof.analysis.paths[0].always & proof.inferred_constraints)
    return SizeChanges(
        theirs=simplify(theirs, given, least),
        lost=_only(theirs, ours, given, least),
        gained=_only(ours, theirs, given, least),
    )


def _has_same_rank(port: Port, space: Space) -> bool:
    ours = space.ports.get(port.name)
    return ours is None or (port.shape is not None and len(port.shape) == len(ours.shape or ()))


def _match_axes(space: Space, their_ports: tuple[Port, ...]) -> tuple[dict[Axis, Size], Condition, Condition]:
    """Return the other file's dynamic axes in the model's labels, and what the fixed axes of each file demand."""
    sizes: dict[Axis, Size] = {}
    fixed_here, fixed_there = TRUE, TRUE
    # For the dims that are dynamic only in the other file.
    new_names: dict[str, str] = {}
    taken = {*space.labels.values(), *space.plain_names.values(), *space.dims}
    for port in their_ports:
        our_shape = space.ports[port.name].shape if port.name in space.ports else None
        for position, (ours, theirs) in enumerate(zip(our_shape or (), port.shape or (), strict=False)):
            axis = Axis(port.name, position)
            if axis in space.labels and isinstance(theirs, int):
                fixed_there &= equal(variable(space.labels[axis]), theirs)
            elif axis in space.labels:
                sizes[axis] = variable(space.labels[axis])
            elif isinstance(ours, int) and not isinstance(theirs, int):
                name = theirs or str(axis)
                if name not in new_names:
                    new_names[name] = fresh_identifier(name, taken)
                sizes[axis] = variable(new_names[name])
                fixed_here &= equal(sizes[axis], ours)
    return sizes, fixed_here, fixed_there


def _only(first: Condition, second: Condition, given: Condition, least: Mapping[str, int]) -> Condition:
    """Return the sizes that meet the first condition and not the second. FALSE unless one such size is found."""
    difference = first & ~second
    if is_impossible(difference, given, least) or solve(difference & given, least=least) is None:
        return FALSE
    return simplify(difference, given, least)
