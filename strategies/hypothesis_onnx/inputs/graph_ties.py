"""Ties between dims that the graph demands.

A relation between dims of different inputs is a constraint, which every case obeys. Any other guard is a limit, and
breaking it is a finding.

A guard is what one node demands of the sizes. A tie gives one dim as a formula of the free ones, such as
`total = past + new`. A dim is pinned if a guard leaves it only one size other than 0.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hypothesis_onnx.analysis import Analysis, Guard, Path
from hypothesis_onnx.axes import How, follow_axis
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.space import Constraint, Space, Tie
from hypothesis_onnx.model.graph import Graph, reads
from hypothesis_onnx.semantics import names
from hypothesis_onnx.semantics.dim_kinds import is_once_per_input
from hypothesis_onnx.shapes.conditions import TRUE, Condition, Within, all_of, any_of, at_least, equal
from hypothesis_onnx.shapes.refusals import StaleShape
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, Variable, bounds, variable, variables
from hypothesis_onnx.shapes.solver import solve

# A picture with no batch axis has its channels first, and at most this many.
_MOST_COLOURS = 4
# Each of them is followed through the whole graph.
_MOST_LEADING_DIMS = 4


class _Pin(NamedTuple):
    """A dim that a guard leaves one size other than 0."""

    label: str
    size: int


def paths_by_setting(analysis: Analysis) -> dict[Condition, list[Path]]:
    """Group the paths through the graph by the setting of the flags, the inputs that choose a branch."""
    branches: dict[Condition, list[Path]] = {}
    for path in analysis.paths:
        setting = all_of(part for part in path.condition.conjuncts if part.variables <= analysis.flags.keys())
        branches.setdefault(setting, []).append(path)
    return branches


def tie_by_graph(space: Space, graph: Graph, analysis: Analysis) -> Space:
    """Add the ties and the constraints that the guards demand.

    What one branch demands is forced on the others only if they demand it too, or do not use those dims.
    """
    branches = paths_by_setting(analysis)
    by_branch = {setting: _obeying(space, graph, paths) for setting, paths in branches.items()}
    if len(by_branch) == 1:
        return next(iter(by_branch.values()))

    used = {setting: _used_dims(paths, space) for setting, paths in branches.items()}
    start = space
    for setting, branch_space in by_branch.items():
        for label, tie in branch_space.ties.items():
            was_there = label in start.ties and tie.basis is not Basis.PROVED
            if was_there or _holds_in(space, label, tie):
                continue
            involved = {label, *variables(tie.size)}
            # If a branch uses these dims and does not demand the tie, it holds only under this setting of the flags.
            dissenting = [other for other in branches if not _holds_in(by_branch[other], label, tie)]
            if any(involved <= used[other] for other in dissenting):
                space = dataclasses.replace(space, branch_ties=(*space.branch_ties, (setting, label, tie)))
            elif label not in variables(space.free(tie.size)):
                space = space.tie(label, tie)
        added_constraints = branch_space.constraints[len(start.constraints) :]
        for constraint in added_constraints:
            space = space.constrained(dataclasses.replace(constraint, condition=~setting | constraint.condition))
    return space


def _holds_in(space: Space, label: str, tie: Tie) -> bool:
    """Return whether the space already gives this dim the size that the tie would."""
    return space.free(tie.size) == space.size(label)


def _used_dims(paths: list[Path], space: Space) -> set[str]:
    """Return the dims of the inputs that a branch computes with.

    A tie that another branch demands does this one no harm, unless it uses all the dims of the tie.
    """
    sizes: set[Size] = set()
    for path in paths:
        for name, tensor in path.tensors.items():
            if name not in space.ports:
                sizes.update(tensor.shape or ())
    return set().union(*map(variables, sizes))


def _obeying(space: Space, graph: Graph, paths: list[Path]) -> Space:
    """Return the space with the ties and the constraints of one branch."""
    demands: dict[Condition, Guard] = {}
    for path in paths:
        for guard in path.guards:
            if not guard.depends_on_data and not _comes_from_stale_shape(guard):
                demands.update(dict.fromkeys(_clauses(guard.condition), guard))
    labels = set(space.labels.values())
    obeyed = all_of(constraint.condition for constraint in space.constraints)
    # For each relation, the dims that were tied when it was looked at.
    tied_then: dict[Condition, set[str]] = {}
    # The broadest come first: a mask that must cover the new tokens, and must not outgrow the cache with them,
    # is as long as both.
    for demand in sorted(demands, key=_breadth, reverse=True):
        guard = demands[demand]
        if guard.is_channel_count and len(demand.variables) == 1:
            space = _with_channels(space, demand, guard.node)
        elif len(demand.variables) > 1 and demand.variables <= labels and not _follows(demand, obeyed):
            space = _with_relation(space, demand, guard.node, paths)
            tied_then[demand] = set(space.ties)
    # Where no two axes share a name, a demand may become a plain equality only under the ties of later ones.
    for demand, tied in tied_then.items():
        if demand.variables & (space.ties.keys() - tied):
            again = _with_relation(space, demand, demands[demand].node, paths)
            if len(again.ties) > len(space.ties):
                space = again
    return _with_shared_pins(space, graph, demands)


def _comes_from_stale_shape(guard: Guard) -> bool:
    """Return whether only the file's false names for dims cause a guard. That is a fault, and makes no tie."""
    return any(isinstance(explanation.refusal, StaleShape) for explanation in guard.explanations)


def _follows(demand: Condition, given: Condition) -> bool:
    """Return whether the given condition is known to imply the demand."""
    return given != TRUE and is_impossible(~demand, given)


def _clauses(condition: Condition) -> Iterator[Condition]:
    """Split a condition into its demands. `a or (b and c)` is two, as when one mask meets both axes of a square."""
    for part in condition.conjuncts:
        joint = [option for option in part.disjuncts if len(option.conjuncts) > 1]
        if len(joint) != 1:
            yield part
            continue
        others = any_of(option for option in part.disjuncts if option not in joint)
        for inner in joint[0].conjuncts:
            yield others | inner


def _breadth(demand: Condition) -> int:
    """Count the dims that a demand speaks of, but for those that only excuse it by being empty.

    The broadest demands are made into ties first.
    """
    if len(demand.variables) > 2:
        demand = simplify(demand)
    return len(demand.variables)


# Dims that have one size.


def _pin_of(demand: Condition) -> _Pin | None:
    """Return the dim and its size if a demand leaves one dim a single size other than 0, as `channels == 3` does."""
    if not isinstance(demand, Within) or not isinstance(demand.size.atom, Variable):
        return None
    size = (demand.possible & demand.possible.between(1, math.inf)).only
    return None if size is None else _Pin(demand.size.atom.name, size)


def _with_channels(space: Space, demand: Condition, node: str) -> Space:
    """Tie a count of channels to what a weight fixes. It stays a limit if the dim's name promises that it varies."""
    pin = _pin_of(simplify(space.free_condition(demand)))
    if pin is None or pin.label not in space.dims:
        return space
    if space.dims[pin.label].stated or names.suggests_varying_size(pin.label):
        return space
    is_first = any(axis.position == 0 for axis in space.axes_of(pin.label))
    is_picture = any(len(port.shape or ()) == 3 for port in space.inputs) and pin.size <= _MOST_COLOURS
    if is_first and not is_picture:  # a first axis rather counts samples, so its one size stays a limit
        return space
    return space.tie(pin.label, Tie(pin.size, Basis.PROVED, node))


def _with_shared_pins(space: Space, graph: Graph, demands: Mapping[Condition, Guard]) -> Space:
    """Tie two dims that are pinned alike and meet at a node.

    Once a node has pinned one dim, a tie to that dim reads as a second pin, and would be reported as a second fault.
    """
    # By the axis's position and its size: the first dim that is pinned so, and the values that depend on its inputs.
    first: dict[tuple[int, int], tuple[str, set[str]]] = {}
    for demand, guard in demands.items():
        pin = _pin_of(demand)
        if pin is None or pin.label not in space.dims or not space.axes_of(pin.label):
            continue
        inputs = space.inputs_of(pin.label)
        place = space.axes_of(pin.label)[0].position, pin.size
        if place not in first:
            first[place] = pin.label, graph.descendants(inputs)
            continue
        earlier, reached = first[place]
        meets = guard.node in graph.nodes and not reached.isdisjoint(reads(graph.nodes[guard.node]))
        if meets and reached.isdisjoint(inputs) and not space.dims[pin.label].stated:
            space = space.tie(pin.label, Tie(variable(earlier), Basis.PROVED, guard.node))
    return space


# Relations between dims.


def _with_relation(space: Space, written: Condition, node: str, paths: list[Path]) -> Space:
    """Make a tie or a constraint of a demand on several dims, if it relates different inputs.

    `written` is the demand as the guard has it, before the space's ties are put in. A tie is preferred, since it leaves
    one dim fewer to search.
    """
    demand = simplify(space.free_condition(written))
    if demand == TRUE:
        return space
    # A name such as "past + 1" is only a hint, and gives way to what the graph demands.
    for label in written.variables & space.ties.keys():
        if space.ties[label].basis is Basis.NAMED:
            retied = _with_relation(space.untie(label), written, node, paths)
            if label in retied.ties and retied.ties[label].size != space.size(label):
                return retied
    if _is_of_one_input(space, written) and _is_of_one_input(space, demand):
        return space

    for part in demand.conjuncts:
        relations = _usable_relations(space, part, paths)
        definition = _best_definition(space, part, relations)
        if definition:
            label, size = definition
            tied = space.tie(label, Tie(size, Basis.PROVED, node))
            return _with_relation(tied, written, node, paths) if len(demand.conjuncts) > 1 else tied
        if not set(relations).isdisjoint(part.disjuncts) and not _is_of_one_input(space, part):
            space = space.constrained(Constraint(part, Basis.PROVED, node))
    return space


def _is_of_one_input(space: Space, condition: Condition) -> bool:
    """Return whether a single input has all the dims of a condition, as an image has its height and width.

    Such a condition is a limit of the model, which must be tested, and no tie between inputs.
    """
    holders: dict[str, set[str]] = {label: set() for label in condition.variables}
    for axis, label in space.labels.items():
        if label in holders:
            holders[label].add(axis.input)
    return not holders or bool(set.intersection(*holders.values()))


def _usable_relations(space: Space, demand: Condition, paths: list[Path]) -> list[Within]:
    """Return the comparisons in a demand that relate all its dims, and with which the rest of the graph can work.

    A relation that a third dim can excuse, as in "batch == 1 or past == 0", is a limit.
    """
    relations = []
    for comparison in demand.comparisons:
        if not _is_relation(comparison) or comparison.variables != demand.variables:
            continue
        is_only_way = comparison == demand
        if is_only_way or not (_is_needless(comparison, demand) or _is_shut_out(comparison, space, paths)):
            relations.append(comparison)
    return relations


def _is_relation(comparison: Within) -> bool:
    """Return whether it holds some dims against others, as total == past + new does, and past + new <= 448 does not.

    A relation says how the inputs must fit each other, and our inputs obey it. Anything else is a limit to test.
    """
    added: set[str] = set()
    subtracted: set[str] = set()
    for monomial, factor in comparison.size.terms:
        side = added if factor > 0 else subtracted
        for atom in monomial:
            side.update(atom.variables)
    return bool(added - subtracted and subtracted - added) and len(comparison.allowed.spans) == 1


def _is_needless(relation: Within, demand: Condition) -> bool:
    """Return whether the demand's other ways hold wherever this one does, as `a <= b` does where `b == a * n`."""
    other_ways = any_of(option for option in demand.disjuncts if relation not in option.comparisons)
    return solve(relation & ~other_ways) is None


def _is_shut_out(relation: Condition, space: Space, paths: list[Path]) -> bool:
    """Return whether a later node cannot work with one of the ways that a guard allows, such as an empty slice.

    That way is then not how the inputs are meant to fit, and must not become a tie.
    """
    try:
        ways = [space.free_condition(path.formula) for path in paths]
    except TooComplexError:
        return False
    ways = [runs for runs in ways if not is_impossible(runs)]
    if not ways:
        return False
    if all(is_impossible(relation, runs) for runs in ways):
        return True
    return _only_broadcasts(relation, ways)


def _only_broadcasts(relation: Condition, ways: list[Condition]) -> bool:
    """Return whether two dims can be equal only at 1, though either may be larger while the other is 1.

    They are then independent, and a tie would hide nearly every size that runs.
    """
    if len(relation.variables) != 2:
        return False
    first, second = map(variable, sorted(relation.variables))
    if relation != equal(first, second):
        return False
    if not all(is_impossible(relation & at_least(first, 2), runs) for runs in ways):
        return False
    for larger, other in ((first, second), (second, first)):
        broadcast = at_least(larger, 2) & equal(other, 1)
        if all(solve(runs & broadcast) is None for runs in ways):
            return False
    return True


def _best_definition(space: Space, demand: Condition, relations: list[Within]) -> tuple[str, Size] | None:
    """Choose a dim to tie, and a formula for it under which the demand always holds. Return None if none does."""
    options = []
    for relation in relations:
        for label, size in _definitions(space, relation):
            if simplify(demand.substitute({label: size})) == TRUE:
                options.append((label, size))
    # A formula that is never negative is preferred: "past + 1" rather than "total - 1".
    sums = [(label, size) for label, size in options if bounds(size)[0] >= 0]
    return max(sums or options, key=lambda option: _naming_rank(space, option[0]), default=None)


def _definitions(space: Space, relation: Within) -> Iterator[tuple[str, Size]]:
    """Solve a relation for each dim that allows it, and yield the dim with its formula.

    `total == past + new` gives `total` as `past + new`. An inequality is solved only for the dim of a mask, which is
    then made just long enough.
    """
    low, high = relation.allowed.hull
    for monomial, factor in relation.size.terms:
        if len(monomial) != 1 or abs(factor) != 1:  # solving for it would take a division
            continue
        atom = monomial[0]
        if not isinstance(atom, Variable) or atom.name not in space.dims:
            continue
        is_mask = all(names.suggests_mask(name) for name in space.inputs_of(atom.name))
        # The end of the relation at which this dim is smallest, or else the only end that it has.
        ends = (low, high) if factor > 0 else (high, low)
        end = min(ends, key=math.isinf)
        if math.isinf(end) or (low != high and not is_mask):
            continue
        size = atom.size - (relation.size - int(end)) * factor
        if atom.name not in variables(size) and bounds(size)[0] > -math.inf:
            yield atom.name, size


def _naming_rank(space: Space, label: str) -> tuple[bool, bool, int]:
    """Return a sort key that is highest for the dim to tie: an unnamed one, and then the latest.

    The other stays free, so that reports speak of the dim that has a name, or else of the first.
    """
    is_unnamed = any(label == str(axis) for axis in space.labels)
    return is_unnamed and not space.dims[label].stated, is_unnamed, list(space.dims).index(label)


# Batches.


def tie_batches(space: Space, graph: Graph, analysis: Analysis) -> Space:
    """Tie the first axes of two inputs where a Reshape would otherwise cut a sample of one across rows of the other.

    The graph runs at other sizes too, as when cross-attention folds its memory by the batch of its queries.
    """
    for label in _leading_dims(space)[:_MOST_LEADING_DIMS]:
        leading = _leading_dims(space)
        if label not in leading or len(leading) < 2:
            continue
        axes = {axis.input: axis.position for axis in space.axes_of(label)}
        if all(len(space.ports[name].shape or ()) < 3 for name in axes):
            continue  # these may be the packed rows of all samples, of which each has several
        flow = follow_axis(graph, analysis, axes, variable(label), space.free)
        regrouping = [suspect.node for suspect in flow.suspects if suspect.how is How.REGROUPS]
        for other in leading:
            if space.dims[label].stated and space.dims[other].stated:
                continue  # the user knows how the two are meant to fit, as with several queries for each picture
            if regrouping and equal(variable(label), variable(other)) in flow.whole_rows.conjuncts:
                kept, tied = sorted((label, other), key=lambda name: _naming_rank(space, name))
                space = space.tie(tied, Tie(variable(kept), Basis.PROVED, regrouping[0]))
                break
    return space


def _leading_dims(space: Space) -> list[str]:
    """Return the free dims that may be a batch: those that stand first in every input that has them."""
    leading = []
    for label in space.dims:
        axes = space.axes_of(label)
        if axes and all(axis.position == 0 for axis in axes) and is_once_per_input(space, label):
            leading.append(label)
    return leading
