"""Ties between dims: those that their names spell, and those that the graph demands."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping

import onnx

from hypothesis_onnx.inputs import fitting, formulas
from hypothesis_onnx.inputs.dim_kinds import names_an_extent
from hypothesis_onnx.inputs.dim_rules import RULES, Meeting, dim_at
from hypothesis_onnx.inputs.formulas import Formula
from hypothesis_onnx.inputs.roles import BY_NAME
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Dim, Space
from hypothesis_onnx.inputs.symbolic import Shapes, SymbolicShapes
from hypothesis_onnx.model.graph import Graph, attribute
from hypothesis_onnx.model.signature import Port

# Each tie lets inference see further into the graph. Most models settle within three rounds, but one whose caches
# all have dims of their own takes a round for each, so the work is bounded in nodes visited.
_FEWEST_ROUNDS = 6
_MOST_NODES_VISITED = 300_000
# A fit takes one inference for each dim, and a few more.
_MOST_FITTED_DIMS = 10
_MOST_FITS = 6
_TOTAL = re.compile(r"total|past.*plus", re.IGNORECASE)
_OTHER_SEQUENCE = re.compile(r"enc(oder|_)|image|audio|memory|src|source", re.IGNORECASE)


def space_from_names(inputs: tuple[Port, ...], min_dim: int) -> Space:
    labels = {axis: name or str(axis) for port in inputs for axis, name in port.dynamic_axes()}
    anything = SizeSet.of(min_dim)
    space = Space(inputs, labels, {label: Dim(anything) for label in labels.values()})
    spelt = {label: formula for label in space.dims if isinstance(formula := formulas.parse(label), tuple)}
    uses = Counter(name for formula in spelt.values() for name in formulas.variables(formula))
    declared = set(space.dims)
    for label, formula in spelt.items():
        names = formulas.variables(formula)
        hidden = [name for name in names if name not in declared]
        if hidden and "-" in label and " " not in label and "*" not in label:
            continue  # a hyphenated name such as batch-size
        if hidden == names and all(uses[name] == 1 for name in names):
            if len(names) == 1 and (stepped := _multiples(formula, names[0], min_dim)):
                space = dataclasses.replace(space, dims={**space.dims, label: Dim(stepped)})
            continue
        dims = {**dict.fromkeys(hidden, Dim(anything)), **space.dims}
        space = dataclasses.replace(space, dims=dims).tie(label, formula, "its name says so")
    return space


def _multiples(formula: Formula, name: str, min_dim: int) -> SizeSet | None:
    first, second, third = (formulas.evaluate(formula, {name: size}) for size in (0, 1, 2))
    step = second - first
    if step < 1 or third - second != step:
        return None
    return SizeSet.of(first + max(0, -((first - min_dim) // step)) * step, step=step)


def tie_by_graph(space: Space, graph: Graph) -> tuple[Space, Shapes]:
    symbolic = SymbolicShapes(graph)
    shapes = symbolic.infer(space)
    for _ in range(max(_FEWEST_ROUNDS, _MOST_NODES_VISITED // max(1, len(graph.nodes)))):
        before, space = space, _one_round(space, graph, shapes)
        if space.ties == before.ties and (space := _tie_by_numbers(space, graph, shapes, symbolic)).ties == before.ties:
            break
        shapes = symbolic.infer(space)
    return space, shapes


def tie_totals(space: Space) -> Space:
    """A length named as a total is the cache plus the new tokens. Fused attention hides that sum from the graph."""
    caches = [label for label, dim in space.dims.items() if dim.kind == "cache"]
    lengths = [label for label, dim in space.dims.items() if dim.kind == "length" and space.axes_of(label)]
    totals = [label for label in lengths if _TOTAL.search(label)]
    new = [label for label in lengths if not _TOTAL.search(label) and not _OTHER_SEQUENCE.search(label)]
    # The new tokens come first; a length that only later inputs have is that of some other sequence.
    if len(caches) != 1 or len(new) != 1 or space.inputs[0].name not in space.inputs_of(new[0]):
        return space
    # Exporters write "past + 1" even where the model takes several new tokens.
    totals += [label for label, tie in space.ties.items() if tie.formula == ("+", (*caches, 1)) and not tie.stated]
    for label in totals:
        space = space.tie(label, formulas.total([*caches, *new]), BY_NAME)
    return space


def _one_round(space: Space, graph: Graph, shapes: Shapes) -> Space:
    sums: dict[str, Formula] = {}
    for node in graph.nodes.values():
        if node.op_type not in RULES or not node.output:
            continue
        operands = [shapes.get(name) for name in node.input]
        if node.op_type == "Concat":
            axis = attribute(node, "axis", 0)
            terms = [dim_at(operands, index, axis) for index in range(len(operands))]
            known = [sums.get(str(term), term) for term in terms if term is not None]
            joined = dim_at([shapes.get(node.output[0])], 0, axis)
            if isinstance(joined, str) and len(known) == len(terms) > 1:
                sums[joined] = formulas.total(known)
        for meeting in RULES[node.op_type](node, operands):
            if meeting.left != meeting.right:
                space = _apply(space, meeting, sums, graph, node)
    return space


def _tie_by_numbers(space: Space, graph: Graph, shapes: Shapes, symbolic: SymbolicShapes) -> Space:
    """Inference has no name for a padded, strided or flattened size, but works it out when it is given numbers."""
    names = list(space.dims)
    if len({frozenset(space.inputs_of(name)) for name in names}) < 2 or len(names) > _MOST_FITTED_DIMS:
        return space
    concrete = functools.cache(lambda sizes: symbolic.infer(space, dict(zip(names, sizes, strict=True))))

    def measure(value: str, axis: int, sizes: Mapping[str, int]) -> int | None:
        size = dim_at([concrete(tuple(sizes[name] for name in names)).get(value)], 0, axis)
        return size if isinstance(size, int) else None

    start = fitting.start(names)
    seen: set[tuple[str, int | None]] = set()
    for node, label, value, axis in _meetings_with_unknowns(space, graph, shapes):
        size = measure(value, axis, start)
        if size in (None, start[label], 1) or (label, size) in seen or len(seen) >= _MOST_FITS:
            continue
        seen.add((label, size))
        formula = fitting.fit(functools.partial(measure, value, axis), names)
        if formula and all(space.inputs_of(label).isdisjoint(space.inputs_of(n)) for n in formulas.variables(formula)):
            return space.tie(label, formula, f"they meet at {graph.describe(node.name)}")
    return space


def _meetings_with_unknowns(
    space: Space, graph: Graph, shapes: Shapes
) -> Iterator[tuple[onnx.NodeProto, str, str, int]]:
    """A node, the free dim that meets a made-up name there, and the value and axis that have that name."""
    for node in (node for node in graph.nodes.values() if node.op_type in RULES):
        operands = [shapes.get(name) for name in node.input]
        for meeting in RULES[node.op_type](node, operands):
            for own, other in ((meeting.left, meeting.right), (meeting.right, meeting.left)):
                is_free = isinstance(own, str) and own in space.dims and not space.dims[own].stated
                if is_free and isinstance(other, str) and other not in space.labels.values():
                    value, shape = next((v, s) for v, s in zip(node.input, operands, strict=True) if other in (s or ()))
                    yield node, str(own), value, (shape or ()).index(other)


def _apply(space: Space, meeting: Meeting, sums: dict[str, Formula], graph: Graph, node: onnx.NodeProto) -> Space:
    labels = {*space.dims, *space.ties}
    for own, other in ((meeting.right, meeting.left), (meeting.left, meeting.right)):
        if not isinstance(own, str) or own not in labels or other is None:
            continue
        root = space.formula(own)
        label = root if isinstance(root, str) else own
        if label in space.ties and (space.ties[label].stated or isinstance(root, int)):
            continue
        if isinstance(other, int):
            return _meet_number(
                space, label, other, meeting.channels and own == meeting.left, graph.describe(node.name)
            )
        wanted = formulas.substitute(sums.get(other, other), {name: tie.formula for name, tie in space.ties.items()})
        names = formulas.variables(wanted)
        if wanted == root or label in names or not set(names) <= set(space.dims):
            continue
        if label in space.ties and (other not in sums or set(names) == set(formulas.variables(root))):
            continue
        # Two dims of one input that must be equal are a fault to report, not a constraint to obey.
        shared = space.inputs_of(label) & {holder for name in names for holder in space.inputs_of(name)}
        if not shared or _meets_another_input(space, graph, node, shared):
            if (
                isinstance(wanted, str)
                and label in space.dims
                and _prominence(space, label) < _prominence(space, wanted)
            ):
                label, wanted = wanted, label
            return space.tie(label, wanted, f"they meet at {graph.describe(node.name)}")
    return space


def _meets_another_input(space: Space, graph: Graph, node: onnx.NodeProto, own: set[str]) -> bool:
    """Whether these inputs alone make one operand, and only others make another, as a square bias meets scores."""
    inputs = {port.name for port in space.inputs}
    sources = [behind for name in node.input if (behind := inputs & graph.ancestors([name]))]
    return any(behind <= own for behind in sources) and any(behind.isdisjoint(own) for behind in sources)


def _prominence(space: Space, label: str) -> tuple[bool, int]:
    """Of two equal dims, reports speak of the one that has a name, and then of the one that comes first."""
    return any(label == str(axis) for axis in space.labels), list(space.dims).index(label)


def _meet_number(space: Space, label: str, size: int, channels: bool, node: str) -> Space:
    dim = space.dims.get(label)
    if dim is None or size in dim.hints:
        return space
    first_axis = any(axis.position == 0 for axis in space.axes_of(label))
    is_chw = any(len(port.shape or ()) == 3 for port in space.inputs) and size <= 4
    if channels and not dim.stated and not names_an_extent(label) and (is_chw or not first_axis):
        return space.tie(label, size, f"the weight of {node} fixes it")
    return dataclasses.replace(space, dims={**space.dims, label: dataclasses.replace(dim, hints=(*dim.hints, size))})
