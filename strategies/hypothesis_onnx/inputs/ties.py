"""Ties between dims: those that their names spell, and those that the graph's guards demand.

A relation between dims of different inputs is a constraint, which every case obeys. Any other guard is a limit, and
breaking it is a finding.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from hypothesis_onnx.analysis import Analysis, Guard, Path
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Constraint, Dim, Space, Tie
from hypothesis_onnx.model.graph import Graph, reads
from hypothesis_onnx.model.signature import Axis, Port
from hypothesis_onnx.semantics import names
from hypothesis_onnx.shapes.conditions import TRUE, Condition, Within, all_of, any_of, equal
from hypothesis_onnx.shapes.parsing import parse_size
from hypothesis_onnx.shapes.simplify import is_impossible, simplify
from hypothesis_onnx.shapes.sizes import Expr, Size, TooComplexError, Variable, bounds, evaluate, variable, variables

# A picture with no batch axis has its channels first, and at most this many.
_MOST_COLOURS = 4


def space_from_names(inputs: tuple[Port, ...], min_dim: int) -> Space:
    labels = {axis: name or str(axis) for port in inputs for axis, name in port.dynamic_axes()}
    anything = SizeSet.of(min_dim)
    space = Space(inputs, labels, {label: Dim(anything) for label in labels.values()})
    spelt = {
        label: size
        for label in space.dims
        if not label.strip().isidentifier() and isinstance(size := parse_size(label), Expr)
    }
    uses = Counter(name for size in spelt.values() for name in size.variables)
    declared = set(space.dims)
    for label, size in spelt.items():
        parts = sorted(size.variables)
        hidden = [name for name in parts if name not in declared]
        if hidden and "-" in label and " " not in label and "*" not in label:
            continue  # a hyphenated name such as batch-size
        if hidden == parts and all(uses[name] == 1 for name in parts):
            if len(parts) == 1 and (stepped := _multiples(size, parts[0], min_dim)):
                space = dataclasses.replace(space, dims={**space.dims, label: Dim(stepped)})
            continue
        dims = {**dict.fromkeys(hidden, Dim(anything)), **space.dims}
        space = dataclasses.replace(space, dims=dims).tie(label, Tie(size, Basis.NAMED))
    return space


def _multiples(size: Size, name: str, min_dim: int) -> SizeSet | None:
    first, second, third = (evaluate(size, {name: value}) for value in (0, 1, 2))
    step = second - first
    if step < 1 or third - second != step:
        return None
    return SizeSet.of(first + max(0, -((first - min_dim) // step)) * step, step=step)


def tie_totals(space: Space) -> Space:
    """A length named as a total is the cache plus the new tokens, even where the graph would take another."""
    caches = [label for label, dim in space.dims.items() if dim.kind == "cache"]
    lengths = [label for label, dim in space.dims.items() if dim.kind == "length" and space.axes_of(label)]
    totals = [label for label in lengths if names.suggests_total(label)]
    new = [label for label in lengths if not names.suggests_total(label) and not names.suggests_other_sequence(label)]
    # The new tokens come first; a length that only later inputs have is that of some other sequence.
    if len(caches) != 1 or len(new) != 1 or space.inputs[0].name not in space.inputs_of(new[0]):
        return space
    past = variable(caches[0])
    # Exporters write "past + 1" even where the model takes several new tokens.
    totals += [label for label, tie in space.ties.items() if tie.size == past + 1 and tie.basis is Basis.NAMED]
    for label in totals:
        space = space.tie(label, Tie(past + variable(new[0]), Basis.NAMED))
    return space


def tie_unread_masks(space: Space, graph: Graph, stated: Collection[str]) -> Space:
    """Give a mask that nothing reads the shape of the ids. No node demands that, but it is how the mask is fed."""
    read = [port for port in space.inputs if graph.consumers.get(port.name) and not port.is_float]
    if any(dim.kind == "cache" for dim in space.dims.values()):  # its mask is longer than the ids
        return space
    for mask in space.inputs:
        if graph.consumers.get(mask.name) or not (mask.name in stated or names.suggests_mask(mask.name)):
            continue
        ids = next((port for port in read if len(port.shape or ()) == len(mask.shape or ())), None)
        for axis, _ in mask.dynamic_axes():
            label, theirs = space.labels[axis], ids and space.labels.get(Axis(ids.name, axis.position))
            is_own = label in space.dims and space.inputs_of(label) == {mask.name} and not space.dims[label].stated
            if theirs and is_own:
                space = space.tie(label, Tie(variable(theirs), Basis.GUESSED))
    return space


def paths_by_setting(analysis: Analysis) -> dict[Condition, list[Path]]:
    """The paths that each setting of the flags leaves open."""
    branches: dict[Condition, list[Path]] = {}
    for path in analysis.paths:
        setting = all_of(part for part in path.condition.conjuncts if part.variables <= analysis.flags.keys())
        branches.setdefault(setting, []).append(path)
    return branches


def tie_by_graph(space: Space, graph: Graph, analysis: Analysis) -> Space:
    """What one branch demands is forced on the others only if they demand it too, or do not use those dims."""
    branches = paths_by_setting(analysis)
    own = {setting: _obeying(space, graph, paths) for setting, paths in branches.items()}
    if len(own) == 1:
        return next(iter(own.values()))
    used = {setting: _used(paths, own[setting]) for setting, paths in branches.items()}
    start = space
    for setting, local in own.items():
        for label, tie in local.ties.items():
            if space.free(tie.size) == space.size(label) or (label in start.ties and tie.basis is not Basis.PROVED):
                continue
            others = [other for other in own if own[other].free(tie.size) != own[other].size(label)]
            if any({label, *variables(tie.size)} <= used[other] for other in others):
                space = dataclasses.replace(space, branch_ties=(*space.branch_ties, (setting, label, tie)))
            elif label not in variables(space.free(tie.size)):
                space = space.tie(label, tie)
        for demand in local.constraints[len(start.constraints) :]:
            space = space.constrained(dataclasses.replace(demand, condition=~setting | demand.condition))
    return space


def _used(paths: list[Path], space: Space) -> set[str]:
    """The dims of the inputs that a branch computes with."""
    inputs = {port.name for port in space.inputs}
    shapes = {tensor.shape for path in paths for name, tensor in path.tensors.items() if name not in inputs}
    return {name for shape in shapes for size in shape or () if size is not None for name in variables(size)}


def _clauses(condition: Condition) -> Iterator[Condition]:
    """`a or (b and c)` is two demands, as when one mask meets both axes of a square."""
    for part in condition.conjuncts:
        joint = [option for option in part.disjuncts if option.conjuncts[1:]]
        others = any_of(option for option in part.disjuncts if option not in joint)
        yield from (others | inner for inner in joint[0].conjuncts) if len(joint) == 1 else [part]


def _obeying(space: Space, graph: Graph, paths: list[Path]) -> Space:
    labels, guards = set(space.labels.values()), (guard for path in paths for guard in path.guards)
    parts = {part: guard for guard in guards if not guard.depends_on_data for part in _clauses(guard.condition)}
    # A mask that must cover the new tokens, and must not outgrow the cache with them, is as long as both.
    for part, guard in sorted(parts.items(), key=lambda entry: -_breadth(entry[0])):
        if guard.is_channel_count and len(part.variables) == 1:
            space = _with_channels(space, part, guard.node)
        elif len(part.variables) > 1 and part.variables <= labels:
            space = _with_relation(space, part, guard.node, paths)
    return _with_shared_pins(space, graph, parts)


def _breadth(demand: Condition) -> int:
    """How many dims it speaks of, but for those that only excuse it by being empty."""
    return len(simplify(demand).variables if len(demand.variables) > 2 else demand.variables)


def _with_shared_pins(space: Space, graph: Graph, parts: Mapping[Condition, Guard]) -> Space:
    """Once a node has pinned one dim, a tie to that dim reads as a second pin. Tying them says the same."""
    first: dict[tuple[int, int], tuple[str, set[str]]] = {}
    for part, guard in parts.items():
        pin = _pin(part)
        if pin is None or pin[0] not in space.dims or not (axes := space.axes_of(pin[0])):
            continue
        (label, count), inputs = pin, space.inputs_of(pin[0])
        if (place := (axes[0].position, count)) not in first:
            first[place] = label, graph.descendants(inputs)
            continue
        earlier, reached = first[place]
        meets = guard.node in graph.nodes and not reached.isdisjoint(reads(graph.nodes[guard.node]))
        if meets and reached.isdisjoint(inputs) and not space.dims[label].stated:
            space = space.tie(label, Tie(variable(earlier), Basis.PROVED, guard.node))
    return space


def _pin(demand: Condition) -> tuple[str, int] | None:
    """The dim that this leaves one size other than 0, and that size."""
    if not (isinstance(demand, Within) and isinstance(atom := demand.size.atom, Variable)):
        return None
    count = (demand.possible & demand.possible.between(1, float("inf"))).only
    return None if count is None else (atom.name, count)


def _with_channels(space: Space, demand: Condition, node: str) -> Space:
    """A channel count that a weight fixes is no limit, unless the dim's name promises that it varies."""
    if (pin := _pin(simplify(space.free_condition(demand)))) is None:
        return space
    label, count = pin
    if label not in space.dims or space.dims[label].stated or names.suggests_varying_size(label):
        return space
    is_picture = any(len(port.shape or ()) == 3 for port in space.inputs) and count <= _MOST_COLOURS
    is_first = any(axis.position == 0 for axis in space.axes_of(label))
    return space if is_first and not is_picture else space.tie(label, Tie(count, Basis.PROVED, node))


def _is_shut_out(relation: Condition, space: Space, paths: list[Path]) -> bool:
    """A guard may allow something, such as a slice that is empty, with which a later node cannot work."""
    try:
        ways = [space.free_condition(path.formula) for path in paths]
    except TooComplexError:
        return False
    ways = [runs for runs in ways if not is_impossible(runs)]
    return bool(ways) and all(is_impossible(relation, runs) for runs in ways)


def _with_relation(space: Space, written: Condition, node: str, paths: list[Path]) -> Space:
    demand = simplify(space.free_condition(written))
    if demand == TRUE:
        return space
    # A name such as "past + 1" is only a hint, and gives way to what the graph demands.
    for label in written.variables & space.ties.keys():
        if space.ties[label].basis is Basis.NAMED:
            loosened = _with_relation(space.untie(label), written, node, paths)
            if label in loosened.ties and loosened.ties[label].size != space.size(label):
                return loosened
    if _of_one_input(space, written) and _of_one_input(space, demand):
        return space
    for part in demand.conjuncts:
        # A relation that a third dim can excuse, as in "batch == 1 or past == 0", is a limit.
        relations = [found for found in part.comparisons if _is_relation(found) and found.variables == part.variables]
        relations = [found for found in relations if found == part or not _is_shut_out(found, space, paths)]
        options = [option for relation in relations for option in _definitions(space, relation)]
        options = [(label, size) for label, size in options if simplify(part.substitute({label: size})) == TRUE]
        if options:
            sums = [option for option in options if bounds(option[1])[0] >= 0]  # "past + 1" rather than "total - 1"
            label, size = max(sums or options, key=lambda option: _naming_rank(space, option[0]))
            tied = space.tie(label, Tie(size, Basis.PROVED, node))
            return _with_relation(tied, written, node, paths) if len(demand.conjuncts) > 1 else tied
        if set(relations) & set(part.disjuncts) and not _of_one_input(space, part):
            space = space.constrained(Constraint(part, Basis.PROVED, node))
    return space


def _of_one_input(space: Space, condition: Condition) -> bool:
    holders = [{axis.input for axis, label in space.labels.items() if label == name} for name in condition.variables]
    return not holders or bool(set.intersection(*holders))


def _is_relation(comparison: Within) -> bool:
    """Whether it holds some dims against others, as total == past + new does, and past + new <= 448 does not."""
    terms = comparison.size.terms
    left, right = (
        {name for monomial, factor in terms if factor * sign > 0 for atom in monomial for name in atom.variables}
        for sign in (1, -1)
    )
    return bool(left - right and right - left) and len(comparison.allowed.spans) == 1


def _definitions(space: Space, relation: Within) -> Iterator[tuple[str, Size]]:
    """Each dim that the relation gives in terms of the others. A mask that may be longer is made just long enough."""
    for monomial, factor in relation.size.terms:
        if len(monomial) != 1 or not isinstance(atom := monomial[0], Variable) or abs(factor) != 1:
            continue
        is_mask = all(names.suggests_mask(name) for name in space.inputs_of(atom.name))
        low, high = relation.allowed.hull
        value = min((low, high) if factor > 0 else (high, low), key=math.isinf)
        if atom.name in space.dims and abs(value) < float("inf") and (low == high or is_mask):
            size = atom.size - (relation.size - int(value)) * factor
            if atom.name not in variables(size) and bounds(size)[0] > -float("inf"):
                yield atom.name, size


def _naming_rank(space: Space, label: str) -> tuple[bool, bool, int]:
    """Of two equal dims, reports speak of the one that has a name, and then of the one that comes first."""
    is_unnamed = any(label == str(axis) for axis in space.labels)
    return not space.dims[label].stated and is_unnamed, is_unnamed, list(space.dims).index(label)


def contradicted(space: Space, sizes: dict[str, int]) -> list[str]:
    """The tied labels whose ties these sizes break."""
    demands = {label: equal(variable(label), tie.size) for label, tie in space.ties.items()}
    return [label for label, demand in demands.items() if demand.variables <= sizes.keys() and not demand.holds(sizes)]
