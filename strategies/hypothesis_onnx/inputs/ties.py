"""Ties between dims that their names spell or suggest. Those that the graph demands are in graph_ties.py."""

import dataclasses
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Dim, Space, Tie
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Axis, Port
from hypothesis_onnx.semantics import names
from hypothesis_onnx.shapes.conditions import equal
from hypothesis_onnx.shapes.parsing import parse_size
from hypothesis_onnx.shapes.sizes import Expr, evaluate, variable


class Multiple(NamedTuple):
    """A label that spells factor * root + offset, such as 4*h."""

    label: str
    factor: int
    offset: int

    def sizes_from(self, least: int) -> SizeSet:
        """Return the sizes that it can have from `least` on: 4*h from 1 on gives 4, 8, 12 and so on."""
        steps = max(0, -((self.offset - least) // self.factor))
        return SizeSet.of(self.offset + steps * self.factor, step=self.factor)


def space_from_names(inputs: tuple[Port, ...], min_dim: int) -> Space:
    """Make a dim of each name in the signature. A name that spells a formula is tied to the names in it."""
    labels = {}
    for port in inputs:
        for axis, name in port.dynamic_axes():
            labels[axis] = name or str(axis)
    anything = Dim(SizeSet.of(min_dim))
    space = Space(inputs, labels, dict.fromkeys(labels.values(), anything))

    formulas = _spelt_formulas(space)
    uses: Counter[str] = Counter()
    for formula in formulas.values():
        uses.update(formula.variables)
    for label, formula in formulas.items():
        parts = sorted(formula.variables)
        # The names in it that no axis has, such as h in 4*h.
        hidden = [name for name in parts if name not in labels.values()]
        if hidden and _is_hyphenated(label):
            continue
        names_another_axis = hidden != parts
        shares_a_part = names_another_axis or any(uses[name] > 1 for name in parts)
        if shares_a_part:
            dims = {**dict.fromkeys(hidden, anything), **space.dims}
            space = dataclasses.replace(space, dims=dims).tie(label, Tie(formula, Basis.NAMED))
            continue
        # Nothing else depends on its parts, so it stays a free dim, with the step that it spells.
        multiple = _as_multiple(label, formula)
        if multiple:
            space = dataclasses.replace(space, dims={**space.dims, label: Dim(multiple.sizes_from(min_dim))})
    return space


def hidden_roots(space: Space) -> dict[str, Multiple]:
    """Return the names that are no dims, but which a user may state all the same, as h for a dim called 4*h."""
    roots = {}
    for label, formula in _spelt_formulas(space).items():
        root, multiple = min(formula.variables), _as_multiple(label, formula)
        if multiple and root not in space.dims and root not in space.ties and not _is_hyphenated(label):
            roots[root] = multiple
    return roots


def _spelt_formulas(space: Space) -> dict[str, Expr]:
    """Return the dims whose names are formulas, such as "past + 1", each with that formula parsed."""
    formulas = {}
    for label in dict.fromkeys(space.labels.values()):
        formula = None if label.strip().isidentifier() else parse_size(label)
        if isinstance(formula, Expr):
            formulas[label] = formula
    return formulas


def _is_hyphenated(label: str) -> bool:
    """Return whether a name is rather one like batch-size than a difference."""
    return "-" in label and " " not in label and "*" not in label


def _as_multiple(label: str, formula: Expr) -> Multiple | None:
    """Read a formula of one name as factor * name + offset. Return None unless it rises evenly from 0 to 2.

    A dim that is called `4*h` takes only multiples of 4, and a range of h can be turned into a range of that dim.
    """
    if len(formula.variables) != 1:
        return None
    (root,) = formula.variables
    at_zero, at_one, at_two = (int(evaluate(formula, {root: value})) for value in (0, 1, 2))
    factor = at_one - at_zero
    if factor < 1 or at_two - at_one != factor:
        return None
    return Multiple(label, factor, at_zero)


def tie_totals(space: Space) -> Space:
    """Tie each length that is named as a total, such as `total_sequence_length`, to the cache plus the new tokens.

    The graph may take other sizes too, but no caller feeds them. Nothing is tied unless it is clear which dims those
    are.
    """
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
    if any(dim.kind == "cache" for dim in space.dims.values()):  # its mask is longer than the ids
        return space
    read_integers = [port for port in space.inputs if graph.consumers.get(port.name) and not port.is_float]
    for mask in space.inputs:
        is_mask = mask.name in stated or names.suggests_mask(mask.name)
        same_rank = [port for port in read_integers if len(port.shape or ()) == len(mask.shape or ())]
        if is_mask and same_rank and not graph.consumers.get(mask.name):
            space = _with_shape_of(space, mask, same_rank[0])
    return space


def _with_shape_of(space: Space, mask: Port, ids: Port) -> Space:
    """Tie each free dim that only the mask has to the same axis of the ids, unless the user gave it a range."""
    for axis, _ in mask.dynamic_axes():
        label = space.labels[axis]
        label_of_ids = space.labels.get(Axis(ids.name, axis.position))
        is_own = label in space.dims and space.inputs_of(label) == {mask.name} and not space.dims[label].stated
        if label_of_ids and is_own:
            space = space.tie(label, Tie(variable(label_of_ids), Basis.GUESSED))
    return space


def contradicted(space: Space, sizes: dict[str, int]) -> list[str]:
    """Return the tied labels whose ties these sizes break."""
    demands = {label: equal(variable(label), tie.size) for label, tie in space.ties.items()}
    return [label for label, demand in demands.items() if demand.variables <= sizes.keys() and not demand.holds(sizes)]
