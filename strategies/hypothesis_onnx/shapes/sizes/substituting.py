"""Replaces parts of a size. The result is in the normal form again."""

from collections.abc import Callable, Mapping

from hypothesis_onnx.shapes.sizes.expressions import Atom, Size, Variable, atoms, product, terms_of, variables


def map_atoms(size: Size, change: Callable[[Atom], Size]) -> Size:
    """Replace each outermost atom by what `change` makes of it."""
    changed = {atom: change(atom) for monomial, _ in terms_of(size) for atom in monomial}
    if all(new == atom.size for atom, new in changed.items()):
        return size
    total: Size = 0
    for monomial, factor in terms_of(size):
        total = total + product([factor, *(changed[atom] for atom in monomial)])
    return total


def replace(size: Size, replacements: Mapping[Atom, Size]) -> Size:
    """Replace these atoms at any depth."""
    if not any(atom in replacements for atom in atoms(size)):
        return size

    def change(atom: Atom) -> Size:
        if atom in replacements:
            return replacements[atom]
        return atom.mapped(lambda operand: replace(operand, replacements))

    return map_atoms(size, change)


def substitute(size: Size, sizes: Mapping[str, Size]) -> Size:
    """Replace the variables that have these names."""
    return replace(size, {Variable(name): sizes[name] for name in variables(size) if name in sizes})
